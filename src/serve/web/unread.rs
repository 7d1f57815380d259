//! A total for the large replies that clients have yet to read.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use actix_web::body::{BodySize, BoxBody, MessageBody};
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::http::StatusCode;
use actix_web::middleware::Next;
use actix_web::web::Data;
use bytes::Bytes;
use tokio::task::JoinHandle;

use super::Web;
use crate::actor::room::Room;

/// The server copies what it is handed into a buffer of its own, so it gets this much at a time.
const SLICE_BYTES: usize = 64 << 10;
const READING_TIME: Duration = Duration::from_secs(60);

pub(super) async fn count(
    web: Data<Web>,
    request: ServiceRequest,
    next: Next<BoxBody>,
) -> actix_web::Result<ServiceResponse> {
    let response = next.call(request).await?;
    let BodySize::Sized(size) = response.response().body().size() else { return Ok(response) };
    if size <= SLICE_BYTES as u64 {
        return Ok(response);
    }
    let room = match web.replies.try_take(web.replies.limit().min(size as usize)) {
        Ok(room) => room,
        // The records are stored, which a refusal would deny.
        Err(_) if response.status() == StatusCode::CREATED => Room::default(),
        Err(error) => return Ok(response.error_response(error)),
    };
    Ok(response.map_body(|_, body| match body.try_into_bytes() {
        Ok(bytes) => UnreadReply::new(bytes, room).boxed(),
        Err(body) => body,
    }))
}

struct UnreadReply {
    size: u64,
    /// `None` once the client has taken too long.
    rest: Rc<RefCell<Option<(Bytes, Room)>>>,
    expiry: JoinHandle<()>,
}

impl UnreadReply {
    fn new(bytes: Bytes, room: Room) -> Self {
        let (size, rest) = (bytes.len() as u64, Rc::new(RefCell::new(Some((bytes, room)))));
        let expiring = Rc::downgrade(&rest);
        // A body is not polled while its client reads nothing, so it cannot keep the time itself.
        let expiry = actix::spawn(async move {
            tokio::time::sleep(READING_TIME).await;
            drop(expiring.upgrade().map(|rest| rest.take()));
        });
        Self { size, rest, expiry }
    }
}

impl Drop for UnreadReply {
    fn drop(&mut self) {
        self.expiry.abort();
    }
}

impl MessageBody for UnreadReply {
    type Error = io::Error;

    fn size(&self) -> BodySize {
        BodySize::Sized(self.size)
    }

    fn poll_next(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<io::Result<Bytes>>> {
        Poll::Ready(match &mut *self.rest.borrow_mut() {
            Some((bytes, _)) if bytes.is_empty() => None,
            Some((bytes, _)) => Some(Ok(bytes.split_to(bytes.len().min(SLICE_BYTES)))),
            None => Some(Err(io::ErrorKind::TimedOut.into())),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::actor::room::RoomPool;

    #[actix::test]
    async fn a_reply_that_is_never_read_gives_its_room_back_and_is_cut_off() {
        tokio::time::pause();
        let pool = RoomPool::new("replies", 10);
        let reply = UnreadReply::new(Bytes::from("0123456789"), pool.try_take(10).unwrap());
        tokio::time::sleep(READING_TIME / 2).await;
        assert_eq!(pool.free(), 0);
        tokio::time::sleep(READING_TIME).await;
        assert_eq!(pool.free(), 10);
        assert!(actix_web::body::to_bytes(reply).await.is_err());
    }
}
