//! Stores format 1. `../build-writers` builds it against that format's commit.

mod scenes;

#[actix::main]
async fn main() -> Result<(), partix::Error> {
    scenes::Scene::from_arguments().await?.play().await
}
