//! The client, under the names that the load generator's files know it by.

pub use labelcast::remote::{Client, Endpoint, Error, Message, Received, Wait};

pub fn connect(server: &Endpoint, name: &str) -> Result<Client, Error> {
    Client::connect(server, name)
}
