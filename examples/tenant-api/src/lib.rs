//! A file store over HTTP, with a confined worker for each tenant.

mod store;

use std::io;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use difc_guest::{Error, KeyedPool};
use difc_monitor::{Application, Monitor, Vars};
use futures_util::StreamExt;
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;

use self::store::{Problem, StoreAsyncClient};

/// The text of app.toml.
pub const POLICY: &str = include_str!("../app.toml");

type Stores = State<KeyedPool<StoreAsyncClient>>;
type Reply<T> = Result<T, (StatusCode, String)>;

/// Comes first in `main`, before the runtime starts, so that workers do not each get one.
pub fn dispatch() {
    difc_guest::dispatch([("store", store::serve)]);
}

/// Starts the monitor, with the tenants' folders in `data`.
pub fn start(policy: &str, data: &str) -> anyhow::Result<(Monitor, Router)> {
    std::fs::create_dir_all(data)?;
    let monitor = Monitor::start(&Application::parse(
        policy,
        ".",
        Vars::new().set("data", data),
    )?)?;
    let routes = Router::new()
        .route("/{tenant}", get(list))
        .route("/{tenant}/{name}", get(download).put(upload));
    let routes = routes.with_state(monitor.pool("store")?);
    Ok((monitor, routes))
}

async fn list(State(stores): Stores, Path(tenant): Path<String>) -> Reply<String> {
    Ok(answer(stores.get(&tenant).list().await)?
        .into_iter()
        .map(|name| name + "\n")
        .collect())
}

async fn upload(
    State(stores): Stores,
    Path((tenant, name)): Path<(String, String)>,
    body: Body,
) -> Reply<String> {
    let (store, (mut writer, contents)) =
        (stores.get(&tenant), difc_guest::stream().map_err(failure)?);
    let feed = async move {
        let mut pieces = body.into_data_stream();
        while let Some(piece) = pieces.next().await {
            writer.write_all(&piece.map_err(io::Error::other)?).await?;
        }
        writer.shutdown().await
    };
    // If feeding fails, so does the call.
    let (stored, _) = tokio::join!(store.put(&name, contents), feed);
    Ok(format!("stored {} bytes\n", answer(stored)?))
}

async fn download(
    State(stores): Stores,
    Path((tenant, name)): Path<(String, String)>,
) -> Reply<Response> {
    let (size, contents) = answer(stores.get(&tenant).get(&name).await)?;
    Ok((
        [(header::CONTENT_LENGTH, size)],
        Body::from_stream(ReaderStream::with_capacity(contents, 64 << 10)),
    )
        .into_response())
}

fn answer<T>(result: difc_guest::Result<Result<T, Problem>>) -> Reply<T> {
    result.map_err(failure)?.map_err(|problem| match problem {
        Problem::NotFound => (StatusCode::NOT_FOUND, "no such file\n".into()),
        Problem::Other(why) => (StatusCode::UNPROCESSABLE_ENTITY, why + "\n"),
    })
}

fn failure(error: Error) -> (StatusCode, String) {
    let status = match error {
        Error::Denied(_) => StatusCode::BAD_REQUEST,
        Error::Deadline { .. } => StatusCode::GATEWAY_TIMEOUT,
        Error::Busy { .. } | Error::Ended => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::BAD_GATEWAY,
    };
    (status, format!("{error}\n"))
}
