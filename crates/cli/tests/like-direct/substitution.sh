# The calling shell's process substitution, for input and for output.
bash -c '$RUN -- paste <(echo left) <(echo right)'
bash -c '$RUN -- grep --file=<(echo b) <(printf "a\nb\n")'
bash -c 'echo sent | $RUN -- tee >(tr a-z A-Z >got) >/dev/null; wait $!'
until [ -s got ]; do sleep 0.01; done; cat got
