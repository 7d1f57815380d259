//! A box office, which holds a seat for 15 minutes and never sells one twice.

mod seats;
#[cfg(test)]
mod tests;

use std::env;
use std::time::Duration;

use actix_web::web::{Data, Path, post};
use actix_web::{App, HttpResponse, HttpServer};
use partix::{Broker, Requester, Shutdown};

use crate::seats::{Answer, Request};

async fn book(office: Data<Requester<Request, Answer>>, request: Path<Request>) -> HttpResponse {
    match office.ask(request.into_inner()).await {
        Ok(answer) => HttpResponse::Ok().body(format!("{answer:?}\n")),
        Err(error) => HttpResponse::ServiceUnavailable().body(format!("{error}\n")),
    }
}

#[actix::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = env::var("PARTIX_URL").unwrap_or("memory://".into());
    let port = env::var("PORT").map_or(Ok(8080), |port| port.parse())?;

    let broker = Broker::connect(url).await?;
    let office = Data::new(seats::start(&broker).await?);

    let app = move || {
        App::new().app_data(office.clone()).route("/{seat}/{action}/{customer}", post().to(book))
    };
    let server = HttpServer::new(app).bind(("127.0.0.1", port))?;
    println!("listening on {}", server.addrs()[0]);
    server.run().await?; // until Ctrl-C

    broker.send(Shutdown::within(Duration::from_secs(30))).await??;
    Ok(())
}
