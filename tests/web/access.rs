//! Who is admitted.

use actix::Actor;
use actix_web::dev::Service;
use actix_web::test::{TestRequest, call_service, init_service};
use actix_web::{App, error, web};
use futures::future::{Either, err};
use partix::{Access, Broker, DescribeTopic, Error, Web};

use crate::fixture::Site;

#[actix::test]
async fn a_token_guards_all_but_health_and_the_dashboards_files() {
    let Site { http, .. } = Site::with(Access::token("sesame").unwrap(), |web| web).await;
    for path in ["/topics", "/topics/t/events", "/overview", "/metrics", "/%74opics", "/nowhere"] {
        http.get(path).await.assert_refused(401, "Bearer").await;
    }
    for wrong in ["Bearer sesam", "Bearer sesame1", "Bearer ", "Basic sesame", "sesame", "Bearer é"]
    {
        http.with("authorization", wrong).get("/topics").await.assert_refused(401, "token").await;
    }
    let named = http.with("host", "partix.example");
    named.with("authorization", "bearer sesame").get("/topics").await.json(200).await;
    for path in ["/", "/assets/main.js", "/health"] {
        http.get(path).await.text(200).await;
    }
    assert!(http.get("").await.head.contains("location: ./partix/"));
}

#[test]
fn a_token_must_be_sendable_and_is_never_shown() {
    assert!(["", "a b", "é", "a\n"].iter().all(|token| Access::token(*token).is_err()));
    assert!(!format!("{:?}", Access::token("sesame")).contains("sesame"));
}

#[actix::test]
async fn a_page_of_another_origin_can_neither_read_nor_write() {
    let access = Access::app_middleware().own_origin("https://ops.example/");
    let Site { http, .. } = Site::with(access, |web| web).await;
    let foreign = ["https://other.example", "null", "http://127.0.0.1:1", "é"];
    let foreign = foreign.map(|origin| http.with("origin", origin));
    for page in foreign.iter().chain([&http.with("sec-fetch-site", "cross-site")]) {
        page.get("/topics").await.assert_refused(403, "origin").await;
        page.send("POST /topics/t/records", "x").await.assert_refused(403, "origin").await;
    }
    for own in [&format!("http://{}", http.address), "https://ops.example"] {
        http.with("origin", own).send("POST /topics/t/records", "x").await.json(201).await;
    }
    let linked = http.with("sec-fetch-site", "cross-site").get("/").await;
    assert!(linked.status == 200 && linked.head.contains("frame-ancestors 'none'"));
}

#[actix::test]
async fn with_no_token_the_host_must_be_loopback() {
    let Site { http, .. } = Site::start().await;
    for host in ["other.example", "localhost.other.example", "127.0.0.1.other.example:80"] {
        let rebound = http.with("host", host).with("x-forwarded-host", "localhost");
        rebound.get("/topics").await.assert_refused(403, "Host").await;
    }
    for host in ["LOCALHOST:8080", "127.0.0.1", "[::1]:8080"] {
        http.with("host", host).get("/topics").await.json(200).await;
    }
}

#[actix::test]
async fn with_no_token_the_peer_must_be_loopback() {
    let web = Web::new(&Broker::default().start(), Access::loopback());
    let app = init_service(App::new().service(web.scope(""))).await;
    // The address is only a label on a request that never leaves the process.
    let request = TestRequest::with_uri("/topics").peer_addr("192.0.2.1:1".parse().unwrap());
    assert_eq!(call_service(&app, request.to_request()).await.status(), 403);
}

#[actix::test]
async fn read_only_refuses_every_change() {
    let Site { http, .. } = Site::with(Access::loopback().read_only(), |web| web).await;
    for request in [
        "PUT /topics/a",
        "DELETE /topics/t",
        "POST /topics/t/records",
        "POST /topics/t/groups/g/poll?partition=0",
    ] {
        http.send(request, "").await.assert_refused(403, "read-only").await;
    }
    http.get("/topics/t/partitions/0/records").await.json(200).await;
}

#[actix::test]
async fn an_app_wraps_the_scope_in_its_middleware_and_uses_our_errors_in_its_routes() {
    let broker = Broker::default().start();
    let scope =
        Web::new(&broker, Access::app_middleware()).scope("/ops").wrap_fn(|request, next| {
            match request.headers().contains_key("x-staff") {
                true => Either::Left(next.call(request)),
                false => Either::Right(err(error::ErrorUnauthorized("staff only"))),
            }
        });
    let own = async |broker: web::Data<actix::Addr<Broker>>| {
        Ok::<_, Error>(broker.send(DescribeTopic::new("none")).await??.name)
    };
    let app = App::new()
        .app_data(web::Data::new(broker))
        .service(scope)
        .route("/own", web::get().to(own));
    let app = init_service(app).await;
    assert!(app.call(TestRequest::with_uri("/ops/topics").to_request()).await.is_err());
    let staff = TestRequest::with_uri("/ops/topics").insert_header(("x-staff", "1"));
    assert_eq!(call_service(&app, staff.to_request()).await.status(), 200);
    assert_eq!(call_service(&app, TestRequest::with_uri("/own").to_request()).await.status(), 404);
}
