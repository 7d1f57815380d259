//! A stand-in broker on loopback, for what a real one cannot be made to say.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::wire::messages::{ApiVersionsRequest, ApiVersionsResponse, ServedVersions};
use crate::wire::{Field, Request, Writer};

pub(crate) async fn listen() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

/// Serves one kind of request, in its newest version.
pub(crate) fn serve<R: Request + 'static>(
    listener: TcpListener,
    respond: impl Fn() -> R::Response + Clone + Send + 'static,
) {
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(converse::<R>(socket, respond.clone()));
        }
    });
}

async fn converse<R: Request>(
    mut socket: TcpStream,
    respond: impl Fn() -> R::Response,
) -> std::io::Result<()> {
    let version = *R::VERSIONS.end();
    loop {
        let mut request = vec![0; socket.read_u32().await? as usize];
        socket.read_exact(&mut request).await?;
        let body = if request[..2] == ApiVersionsRequest::KEY.to_be_bytes() {
            let requests = vec![ServedVersions { key: R::KEY, min: version, max: version }];
            encode(
                &ApiVersionsResponse { throttle_ms: 0, error: 0, requests },
                Writer::new(0, false),
            )
        } else {
            encode(&respond(), Writer::new(version, version >= R::FLEXIBLE_FROM))
        };
        let length = (body.len() as u32 + 4).to_be_bytes();
        socket.write_all(&[&length, &request[4..8], &body].concat()).await?;
    }
}

fn encode(response: &impl Field, mut writer: Writer) -> Vec<u8> {
    writer.end_struct();
    response.write(&mut writer).unwrap();
    writer.into_bytes()
}
