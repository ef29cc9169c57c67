//! Writes each line with its time and its author, neither of which a caller can forge.

use std::io::{self, Write};

use cert_signer::{Logger, LoggerServer, signed_name_of_caller};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

struct Log;

impl Logger for Log {
    fn record(&mut self, line: &str) -> bool {
        let time = OffsetDateTime::now_utc()
            .format(&Rfc3339)
            .unwrap_or_default();
        let author = signed_name_of_caller().unwrap_or_default();
        let line = line.replace(char::is_control, "?");
        writeln!(io::stdout(), "{time} {author}: {line}").is_ok()
    }
}

fn main() -> difc_guest::Result<()> {
    difc_guest::serve(LoggerServer(Log))
}
