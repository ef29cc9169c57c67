# gcc works, and a program outside every grant brings its libraries along.
echo 'int inner(void) { return 42; }' >inner.c
echo 'int inner(void); int outer(void) { return inner(); }' >outer.c
printf '#include <stdio.h>\nint outer(void);\nint main(void) { printf("%%d\\n", outer()); }\n' >main.c
mkdir -p app/bin app/lib
$RUN -- gcc -shared -fPIC inner.c -o app/lib/libinner.so
$RUN -- gcc -shared -fPIC outer.c -o app/lib/libouter.so -Lapp/lib -linner -Wl,-rpath,'$ORIGIN'
$RUN -- gcc main.c -o app/bin/main -Lapp/lib -louter -Wl,-rpath,'$ORIGIN/../lib'
mv app ../tmp; ln -s app/bin/main ../tmp/link
$RUN -- ../tmp/link
