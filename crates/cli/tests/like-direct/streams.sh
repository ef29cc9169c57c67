# The launcher's streams are the program's own, whatever they are.
printf 'one\ntwo\n' >../tmp/in
{ $RUN -- sh -c 'read line; echo $line'; cat; } <../tmp/in
$RUN -- cat /dev/stdin <../tmp/in
$RUN -- sh -c 'echo out >/dev/stdout' >../tmp/file; cat ../tmp/file
$RUN -- sh -c 'echo 1; echo 2 >&2; echo 3' 2>&1 | xargs
$RUN -- sh -c 'echo full 2>/dev/null' >/dev/full; echo $?
{ $RUN -- yes; echo $? >../tmp/status; } | head -n1; cat ../tmp/status
$RUN -- bash -c 'exec > >(tr a-z A-Z); echo substituted' | cat
$RUN -- sh -c 'exec >&-; until [ -e seen ]; do sleep .02; done' | { cat; echo closed; : >seen; }
