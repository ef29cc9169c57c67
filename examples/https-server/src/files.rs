//! Blocking files for `ServeDir`. By default it hands each read to another thread, which gains
//! nothing where a thread has only one connection.

use std::fs::{self, Metadata};
use std::future::{Ready, ready};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncSeek, ReadBuf};
use tower_http::services::fs::{Backend, File};

#[derive(Clone, Debug)]
pub struct Blocking;

pub struct BlockingFile(fs::File);

impl Backend for Blocking {
    type File = BlockingFile;
    type Metadata = Metadata;
    type OpenFuture = Ready<io::Result<BlockingFile>>;
    type MetadataFuture = Ready<io::Result<Metadata>>;

    fn open(&self, path: PathBuf) -> Self::OpenFuture {
        ready(match path.is_file() {
            true => fs::File::open(path).map(BlockingFile),
            // Opening a FIFO would wait for ever.
            false => Err(io::ErrorKind::NotFound.into()),
        })
    }

    fn metadata(&self, path: PathBuf) -> Self::MetadataFuture {
        ready(fs::metadata(path))
    }
}

impl File for BlockingFile {
    type Metadata = Metadata;
    type MetadataFuture<'a> = Ready<io::Result<Metadata>>;

    fn metadata(&self) -> Self::MetadataFuture<'_> {
        ready(self.0.metadata())
    }
}

impl AsyncRead for BlockingFile {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let count = self.0.read(buffer.initialize_unfilled())?;
        buffer.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncSeek for BlockingFile {
    fn start_seek(mut self: Pin<&mut Self>, position: SeekFrom) -> io::Result<()> {
        self.0.seek(position).map(drop)
    }

    fn poll_complete(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<u64>> {
        Poll::Ready(self.0.stream_position())
    }
}
