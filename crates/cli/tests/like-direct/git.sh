$RUN -- sh -ec 'git init -q -b main a; cd a; echo one >f; git add f
                git -c user.name=n -c user.email=n@example.org commit -qm first; git gc -q
                cd ..; git clone -q a b; git -C b log --format=%s; git -C b fsck'
