# Interpreters outside every grant are followed through #! lines, env and symlinks.
bin=$(cd ../tmp && pwd)/bin; mkdir "$bin"
cp "$(command -v dash)" "$bin/shell"
printf '#!%s/shell\necho "middle ${1##*/} $2"\n' "$bin" >"$bin/middle"
printf '#! %s/middle\n' "$bin" >"$bin/direct"
printf '#!/usr/bin/env -S A=1 middle\n' >"$bin/by-env"
printf '#!/bin/sh\necho "$0"\n' >local
chmod +x "$bin"/* local; ln -s direct "$bin/alias"
export PATH="$bin:$PATH"
$RUN -- direct 1; $RUN -- by-env 2; $RUN -- alias 3; $RUN -- ./local
: >plain; $RUN -- ./plain 2>/dev/null; echo $?
$RUN -- ./missing 2>/dev/null; echo $?
$RUN -- no-such-program 2>/dev/null; echo $?
$RUN -- "$bin" 2>/dev/null; echo $?
