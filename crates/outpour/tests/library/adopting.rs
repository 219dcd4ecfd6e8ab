//! What the consumers of Debezium's outbox event router get once its table is adopted.

use std::time::Duration;

use outpour::{Database, Destination, Outbox, capture::Adoption, sink::Kafka};
use rdkafka::{
    ClientConfig, Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    message::Headers,
    mocking::MockCluster,
};
use testkit::Postgres;

/// Each as its key, `id` header and value.
fn records(servers: &str, topic: &str, count: usize) -> Vec<String> {
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", servers)
        .set("group.id", "test")
        .set("enable.auto.commit", "false")
        .create()
        .unwrap();
    let mut partitions = TopicPartitionList::new();
    partitions.add_partition_offset(topic, 0, Offset::Beginning).unwrap();
    consumer.assign(&partitions).unwrap();
    let next = |_| {
        let record = consumer.poll(Duration::from_secs(60)).unwrap().unwrap();
        let id = record.headers().unwrap().iter().find(|header| header.key == "id").unwrap().value;
        [record.key(), id, record.payload()].map(|part| str::from_utf8(part.unwrap_or(b"-")).unwrap()).join(" ")
    };
    (0..count).map(next).collect()
}

#[tokio::test]
async fn consumers_keep_their_topic_key_and_id_header() {
    let (postgres, kafka) = (Postgres::fresh().await, MockCluster::new(1).unwrap());
    let topics = ["outbox.event.order", "outbox.event.Customer"];
    topics.iter().for_each(|topic| kafka.create_topic(topic, 1, 1).unwrap());
    let outbox = Outbox::connect(&postgres.url()).await.unwrap();
    let table = "create table outbox (id uuid primary key, aggregatetype varchar(255) not null,
                   aggregateid varchar(255) not null, type varchar(255) not null, payload jsonb)";
    postgres.execute(&format!("set role {}; {table}", postgres.name)).await;
    Database::new(&postgres.url()).unwrap().adopt(&Adoption::new("outbox")).await.unwrap();

    let [first, second, third] = [1, 2, 3].map(outpour::Uuid::from_u128);
    let writes = format!(
        r#"begin; insert into outbox values ('{first}', 'order', '1', 'Placed', '{{"total": 39.98}}'),
             ('{second}', 'Customer', '7', 'Joined', '{{}}'), ('{third}', 'order', '1', 'Erased', null);
           delete from outbox; commit"#
    );
    postgres.execute(&writes).await;

    let servers = kafka.bootstrap_servers();
    let sink = Kafka::new(&format!("kafka://{servers}")).unwrap().topic("outbox.event.{header.aggregatetype}").unwrap();
    let relay = outbox.relay().destination(Destination::new("kafka", sink)).start().await.unwrap();
    let consume = move || [records(&servers, topics[0], 2), records(&servers, topics[1], 1)];
    let [orders, customers] = tokio::task::spawn_blocking(consume).await.unwrap();
    assert_eq!(orders, [format!(r#"1 {first} {{"total": 39.98}}"#), format!("1 {third} -")]);
    assert_eq!(customers, [format!("7 {second} {{}}")]);
    relay.shutdown().await;
}
