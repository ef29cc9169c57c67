# Libraries outside every grant are found as the loader finds them.
echo 'int answer(void) { return ANSWER; }' >answer.c
printf '#include <stdio.h>\nint answer(void);\nint main(void) { printf("%%d\\n", answer()); }\n' >main.c
app=$(realpath ../tmp)/app
library() { mkdir -p "$app/$1"; gcc -shared -fPIC -DANSWER=$2 answer.c -o "$app/$1/libanswer.so"; }
program() { gcc main.c -o "$app/main" -L"$app/near" -lanswer -Wl,-rpath,"$1"; }
library near 1; program ../tmp/app/near; $RUN -- "$app/main"
program '${ORIGIN}/near'; $RUN -- "$app/main"
for lib in lib lib64 "lib/$(gcc -print-multiarch)"; do library "by/$lib" 2; done
program '$ORIGIN/by/$LIB'; $RUN -- "$app/main"
# The loader takes this one on most processors.
library near/glibc-hwcaps/x86-64-v2 3; program '$ORIGIN/near'
[ "$($RUN -- "$app/main")" = "$("$app/main")" ] && echo same
