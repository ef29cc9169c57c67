# A grant on a symlink is a grant on its target. A symlink inside a grant grants nothing.
mkdir ../tmp/real; echo found >../tmp/real/f
ln -s ../tmp/real link; ln -s link/f chain
$RUN --read link -- cat link/f
$RUN --read chain -- cat chain
$RUN -- cat chain 2>/dev/null || echo refused
cat chain
