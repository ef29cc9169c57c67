# difc runs inside difc. The one seccomp listener is taken, so the inner monitor performs no calls.
difc=$(command -v "${RUN%% *}")
echo data >f
$RUN --read "$difc" -- "$difc" run --read f -- cat f
$RUN --read "$difc" -- "$difc" run --write f -- chmod 600 f 2>/dev/null; echo chmod=$?
$RUN --read "$difc" -- "$difc" run --listen 8080 -- true 2>err; echo listen=$?
grep -q 'seccomp listener' err && echo named
