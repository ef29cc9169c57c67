# Lets difc make the user namespace of a private view, where AppArmor restricts that, as from Ubuntu 24.04.
# It gives domains nothing: their seccomp filter refuses namespaces. Keep the program where only root can replace it.
abi <abi/4.0>,
include <tunables/global>

profile difc "/usr/local/bin/difc" flags=(unconfined) {
  userns,
  include if exists <local/difc>
}
