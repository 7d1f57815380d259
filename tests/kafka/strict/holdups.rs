//! An open transaction shows as far as a user's rights go.

use partix::Error;
use rdkafka::producer::Producer as _;
use serde_json::json;

use super::{app_topic, log_in, operator};
use crate::backend::unique;
use crate::common::PATIENCE;
use crate::holdups::leave_open;
use crate::support::serve;

#[actix::test]
async fn a_user_without_the_rights_sees_where_a_partition_is_held_and_no_trouble()
-> Result<(), Error> {
    let ((_, topic, _), id) = (app_topic().await?, unique("partix-stuck"));
    let writer = leave_open(&operator(), &id, &topic, &[0]);
    // Write implies Describe, on a topic as on a transactional id.
    for (user, sees_producer, sees_id) in
        [("writer", false, false), ("reader", true, false), ("service", true, true)]
    {
        let http = serve(&log_in(user).await);
        let reply = http.get(&format!("/transactions?topic={topic}")).await.json(200).await;
        let open = &reply["transactions"][0];
        assert_eq!(json!([open["offset"], open["held"], reply["trouble"]]), json!([0, 1, null]));
        let seen = ["producer_id", "transactional_id", "since"].map(|it| !open[it].is_null());
        assert_eq!(seen, [sees_producer, sees_id, sees_id], "{user}: {open}");
    }
    writer.abort_transaction(PATIENCE).unwrap();
    Ok(())
}
