pub fn run() -> u8 {
    2
}
