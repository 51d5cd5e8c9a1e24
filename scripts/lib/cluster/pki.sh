# shellcheck shell=bash
# Certificates and kubeconfigs, in $STATE/pki.

new_key() { openssl ecparam -name prime256v1 -genkey -noout -out "$STATE/pki/$1.key"; }

new_cert() { # NAME SUBJECT [OPENSSL-ARGS...]
  local pki=$STATE/pki
  new_key "$1"
  openssl req -new -x509 -days 7 -key "$pki/$1.key" -subj "$2" -out "$pki/$1.crt" \
    -CA "$pki/ca.crt" -CAkey "$pki/ca.key" -addext basicConstraints=CA:FALSE "${@:3}"
}

# In the layout that kubeadm gives a joining node.
kubeconfig() { # CERTIFICATE-LINE KEY-LINE
  cat <<END
apiVersion: v1
clusters:
- cluster:
    certificate-authority-data: $(base64 -w0 "$STATE/pki/ca.crt")
    server: $API
  name: default-cluster
contexts:
- context:
    cluster: default-cluster
    namespace: default
    user: default-auth
  name: default-context
current-context: default-context
kind: Config
preferences: {}
users:
- name: default-auth
  user:
    $1
    $2
END
}

new_user() { # NAME SUBJECT
  local base=$STATE/pki/$1
  new_cert "$1" "$2" -addext extendedKeyUsage=clientAuth
  kubeconfig "client-certificate-data: $(base64 -w0 "$base.crt")" \
    "client-key-data: $(base64 -w0 "$base.key")" >"$base.kubeconfig"
}

add_user() { # NAME SUBJECT
  [[ $1 =~ ^[[:alnum:]][[:alnum:]_.-]*$ ]] || die "'$1' is not a usable name for a user"
  case $1 in
    admin | ca | service-accounts | kube-*) die "the name '$1' belongs to the control plane" ;;
  esac
  new_user "$1" "$2"
  echo "$STATE/pki/$1.kubeconfig"
}

make_pki() {
  mkdir -m 700 "$STATE/pki"
  new_key ca
  new_key service-accounts
  openssl req -new -x509 -days 7 -key "$STATE/pki/ca.key" -subj /CN=kubernetes -out "$STATE/pki/ca.crt"
  new_cert kube-apiserver /CN=kube-apiserver -addext "subjectAltName=IP:$API_ADDRESS,IP:10.96.0.1"
  new_user admin /O=system:masters/CN=admin
}
