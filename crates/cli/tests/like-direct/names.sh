# Names and arguments need not be UTF-8.
odd=$(printf 'caf\351 \377'); mkdir "$odd"; cd "$odd"
printf '#!/bin/sh\nchmod 600 "$1" && cat "$1"\n' >"$odd.sh"; chmod +x "$odd.sh"; echo read >"$odd"
$RUN -- "./$odd.sh" "$odd"
$RUN -- printf '[%s]' '' '${HOME}' --write 'a b'; echo
