//! `partix transactions`

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use crate::api::{Api, Route};
use crate::output::Column::{Number, Text};
use crate::output::{Output, Table, length_of_time, or_dash};
use crate::values;

#[derive(clap::Args)]
pub struct TransactionsArguments {
    /// Only those in this topic
    #[arg(value_parser = values::name)]
    topic: Option<String>,
}

#[derive(Deserialize)]
struct Transactions {
    transactions: Vec<Transaction>,
    /// Why some may be missing.
    trouble: Option<String>,
}

#[derive(Deserialize, Serialize)]
struct Transaction {
    topic: String,
    partition: u32,
    offset: u64,
    held: u64,
    producer_id: Option<i64>,
    transactional_id: Option<String>,
    since: Option<u64>,
    age_ms: Option<u64>,
    timeout_ms: Option<u64>,
}

pub fn run(arguments: TransactionsArguments, api: &Api, output: &mut Output) -> Result<()> {
    let topic = arguments.topic.as_deref();
    topic.map(|topic| api.topic(topic)).transpose()?;
    let Transactions { mut transactions, trouble } =
        api.get_at_root(&Route::new("/transactions").with_any("topic", topic))?;
    transactions.sort_by_key(|it| std::cmp::Reverse(it.age_ms));
    if output.is_json {
        transactions.iter().try_for_each(|it| output.json(it))?;
    } else if transactions.is_empty() && trouble.is_none() {
        output.sentence("No transaction is open.")?;
    } else {
        output.table(&mut table(transactions))?;
    }
    match trouble {
        Some(trouble) => bail!("some transactions may be missing: {trouble}"),
        None => Ok(()),
    }
}

fn table(transactions: Vec<Transaction>) -> Table<8> {
    let mut table = Table::new([
        Text("TOPIC"),
        Number("PARTITION"),
        Number("OFFSET"),
        Number("HELD"),
        Number("AGE"),
        Number("TIMEOUT"),
        Number("PRODUCER"),
        Text("TRANSACTIONAL ID"),
    ]);
    for it in transactions {
        table.push([
            it.topic,
            it.partition.to_string(),
            it.offset.to_string(),
            it.held.to_string(),
            or_dash(it.age_ms.map(length_of_time)),
            or_dash(it.timeout_ms.map(length_of_time)),
            or_dash(it.producer_id),
            or_dash(it.transactional_id),
        ]);
    }
    table
}
