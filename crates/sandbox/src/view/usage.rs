//! The memory of a view that belongs to none of its processes.

use std::os::fd::{BorrowedFd, OwnedFd};

use nix::sys::statvfs::fstatvfs;
use nix::sys::uio::pread;

/// About what the kernel spends on a file of a tmpfs, even an empty one.
const PER_FILE: u64 = 1024;
/// A few more than the stage has besides the skeleton, or makes later for sockets and covers.
const SPARE_FILES: u64 = 16;

/// Each with the columns that count, and about how many bytes one of their units takes.
pub(super) const IPC_TABLES: [(&str, &[(&str, u64)]); 3] = [
    ("/proc/sysvipc/shm", &[("rss", 1), ("swap", 1)]),
    ("/proc/sysvipc/msg", &[("cbytes", 1), ("qnum", 64)]),
    ("/proc/sysvipc/sem", &[("nsems", 64)]),
];

/// How many files, besides the skeleton's, fit in folders that hold `bytes`.
pub(super) fn files_in(bytes: u64) -> u64 {
    1024 + bytes / PER_FILE
}

/// The kernel's own count, so files that are deleted but open are in it.
pub(super) fn of_folders(tmpfs: BorrowedFd<'_>) -> u64 {
    fstatvfs(tmpfs).map_or(0, |tmpfs| {
        let bytes = |blocks: u64| blocks.saturating_mul(tmpfs.fragment_size());
        let files =
            files_in(bytes(tmpfs.blocks())).saturating_sub(tmpfs.files_free() + SPARE_FILES);
        bytes(tmpfs.blocks() - tmpfs.blocks_free()) + files * PER_FILE
    })
}

pub(super) fn of_ipc(tables: &[OwnedFd]) -> u64 {
    let mut total = 0;
    for (table, (_, counted)) in tables.iter().zip(IPC_TABLES) {
        let (mut text, mut buffer) = (Vec::new(), [0; 4096]);
        while let Ok(length @ 1..) = pread(
            table,
            &mut buffer,
            text.len().try_into().unwrap_or(i64::MAX),
        ) {
            text.extend(&buffer[..length]);
        }
        let text = String::from_utf8_lossy(&text);
        let mut rows = text.lines();
        let weight = |column: &str| {
            counted
                .iter()
                .find(|(name, _)| *name == column)
                .map_or(0, |(_, bytes)| *bytes)
        };
        let weights = Vec::from_iter(
            rows.next()
                .unwrap_or_default()
                .split_whitespace()
                .map(weight),
        );
        for row in rows {
            let cells = row.split_whitespace().zip(&weights);
            total += PER_FILE
                + cells
                    .map(|(cell, weight)| cell.parse().unwrap_or(0) * weight)
                    .sum::<u64>();
        }
    }
    total
}
