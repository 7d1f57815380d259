//! The line protocol: its lines, a consumer that reads from a server, and a server for a broker's topic.

mod codec;
pub(crate) mod reader;
pub(crate) mod server;
