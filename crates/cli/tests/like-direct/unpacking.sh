# A script unpacks files of another owner. Root's tar would try to give them away.
echo inside >file; tar cf archive --owner 1234 --group 1234 file; rm file
$RUN -- sh -c 'tar xf archive && cat file'
