//! What can be asked of a network. Each file tells one story, from top to bottom.

mod add;
mod check;
mod del;
mod error;
mod gc;
mod inherited;
mod lease;
mod release;
mod status;
mod sticky;

pub use add::add;
pub use check::check;
pub use del::del;
pub use error::Error;
pub use gc::{Changes, collect, gc};
pub use lease::Request;
pub use release::{Target, release};
pub use status::status;
