//! A Kafka member's presence in one topic, which then keeps records for its group, shows it in the
//! group's description, and refuses partix consumers of that group.

use std::sync::atomic::{AtomicU64, Ordering};

use super::service::Service;
use crate::actor::room::RoomPool;
use crate::actor::{Answer, Reply};
use crate::backend::{
    AttachmentId, BackendClient, ClientGroupRequest, ClientMember, ClientRequest, Request,
    TopicRequest,
};
use crate::model::Name;
use crate::model::error::Error;

/// It ends when it is dropped, however its member goes.
pub(super) struct Attachment {
    pub topic: Name,
    id: AttachmentId,
    group: Name,
    name: Name,
    client: BackendClient,
    pool: RoomPool,
}

impl Attachment {
    /// `None` if there is no such topic. The member attaches when it has learnt that there is.
    pub async fn open(
        service: &Service,
        topic: Name,
        group: Name,
        name: Name,
    ) -> Result<Option<Self>, Error> {
        static LAST: AtomicU64 = AtomicU64::new(0);
        let id = AttachmentId(LAST.fetch_add(1, Ordering::Relaxed));
        let (client, pool) = (service.client.clone(), service.commit_room.clone());
        let attachment = Self { topic, id, group, name, client, pool };
        match attachment.set_partitions(Vec::new()).await {
            Err(Error::UnknownTopic { .. }) => Ok(None),
            attached => attached.map(|()| Some(attachment)),
        }
    }

    pub fn set_partitions(&self, partitions: Vec<u32>) -> Answer<()> {
        let ((reply, answer), name) = (Reply::channel(), self.name.clone());
        let (member, pool) = (ClientMember { name, partitions }, self.pool.clone());
        self.send(ClientGroupRequest::Attach { id: self.id, member, pool, reply });
        answer
    }

    fn send(&self, request: ClientGroupRequest) {
        let request = TopicRequest::Client(ClientRequest::Group(self.group.clone(), request));
        self.client.tell(Request::Topic(self.topic.clone(), request));
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.send(ClientGroupRequest::Detach(self.id));
    }
}
