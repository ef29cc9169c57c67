# Programs from the system's packages have their settings from /etc, also when a script runs them.
$RUN -- php -r 'echo extension_loaded("tokenizer") ? "tokenizer\n" : "bare\n";'
$RUN -- sh -c 'php --ini' | grep -c 'Loaded Configuration File: */etc'
