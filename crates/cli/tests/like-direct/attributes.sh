# Copies and archives keep access lists and attributes. Without its list, the group could write this file.
echo text >first; chmod 640 first; setfacl -m u:daemon:rw first; setfattr -n user.origin -v here first
$RUN -- cp -a first copy
$RUN -- sh -c 'mkdir out; tar c --acls --xattrs first | tar x --acls --xattrs -C out'
for file in copy out/first; do
  $RUN -- getfacl -cE $file | grep -e daemon -e ^group
  $RUN -- getfattr --only-values -n user.origin $file; echo
done
