# The program inherits the ignored and blocked signals that difc did, and its status survives them.
cat >inherit.py <<'P'
import os, signal, sys
for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}: signal.signal(number, signal.SIG_DFL)
for name in sys.argv[1].split(): signal.signal(signal.Signals[name], signal.SIG_IGN)
signal.pthread_sigmask(signal.SIG_SETMASK, [signal.Signals[name] for name in sys.argv[2].split()])
os.execvp(sys.argv[3], sys.argv[3:])
P
show='/^Sig(Blk|Ign)/ { print substr($2, 12) } END { exit 7 }'
python3 inherit.py "" "" $RUN -- awk "$show" /proc/self/status; echo $?
python3 inherit.py "SIGCHLD SIGHUP SIGINT SIGPIPE" "SIGCHLD SIGTERM" $RUN -- awk "$show" /proc/self/status; echo $?
