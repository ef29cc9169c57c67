# Only the variables that describe the locale and the terminal get through, and those asked for.
export TOKEN=hidden WANTED=shown LANG=C.UTF-8 LC_TIME=C TZ=UTC TERM=dumb
$RUN --pass-env WANTED --pass-env UNSET -- env | cut -d= -f1 | sort | xargs
$RUN -- sh -c 'test "$HOME" = "$TMPDIR" && stat -c %a "$HOME" && ls -A "$HOME"'
$RUN --pass-env HOME -- sh -c 'test "$HOME" = "$0" && echo passed' "$HOME"
