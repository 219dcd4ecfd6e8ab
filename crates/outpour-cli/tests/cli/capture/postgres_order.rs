//! Capture on PostgreSQL when one statement changes a key more than once.

use super::TICKETS;
use crate::shell::Shell;

const NODES: &str = "create table nodes (id int primary key, parent int, kids int default 0);
                     create function count_kid(parent int) returns int language sql
                       as 'update nodes set kids = kids + 1 where id = $1; select $1';
                     create function on_row() returns trigger language plpgsql
                       as 'begin perform count_kid(new.parent); return new; end';
                     create function on_statement() returns trigger language plpgsql
                       as 'begin perform count_kid(1); return null; end'";

#[tokio::test]
async fn changes_by_the_applications_triggers_and_functions_come_in_their_true_order() {
    let shell = Shell::on_postgres().await.with_tables(NODES).await;
    shell.run("capture add nodes --columns kids").await.ok();
    // Its name makes it fire before the capture's.
    let trigger = |when, each| {
        format!(r#"create trigger " " {when} insert on nodes for each {each} execute function on_{each}();"#)
    };
    let insert = "insert into nodes values";
    for (script, verbs) in [
        (format!("{} {insert} (2, 1), (1, null)", trigger("after", "row")), "created 2, created 1, updated 1"),
        (format!("{} {insert} (1, null), (2, 1)", trigger("before", "row")), "created 1, updated 1, created 2"),
        (format!("{} {insert} (1, null), (2, 1)", trigger("after", "statement")), "created 1, created 2, updated 1"),
        (format!("{insert} (1, null), (2, 1) returning count_kid(parent)"), "created 1, created 2, updated 1"),
    ] {
        shell.app(&format!(r#"truncate nodes; {script}; drop trigger if exists " " on nodes"#)).await;
        assert_eq!(shell.take_verbs().await, verbs, "{script}");
    }
    shell.app(&trigger("after", "row")).await;
    assert_eq!(shell.run("capture list --json").await.ok().json()[0]["drift"], serde_json::json!([]));
    shell.app("alter table nodes rename kids to children; truncate nodes").await;
    shell.app("create or replace function count_kid(parent int) returns int language sql as 'delete from nodes where id = $1; select 1'").await;
    shell.app(&format!("{insert} (2, 1), (1, null)")).await;
    assert_eq!(shell.take_verbs().await, "created 2, created 1, deleted 1");
}

#[tokio::test]
async fn merge_and_statements_in_a_with_keep_each_keys_order() {
    let statements = [
        ("insert into tickets (id) values (1), (2)", "created 1, created 2"),
        (
            "with gone as (delete from tickets where id = 1 returning id)
             insert into tickets (id) select 1 where exists (select from gone)",
            "deleted 1, created 1",
        ),
        (
            "with moved as (update tickets set id = 3 where id = 1 returning id)
             insert into tickets (id) select 1 from moved",
            "deleted 1, created 3, created 1",
        ),
        (
            "merge into tickets t using (values (1), (2), (9)) s(id) on t.id = s.id
             when matched and s.id = 1 then delete when matched then update set title = 'merged'
             when not matched then insert (id) values (1)",
            "deleted 1, updated 2, created 1",
        ),
        // The insert ends before the update does, which statement triggers can't put right.
        (
            "with moved as (update tickets set id = 4 where id = 1 returning id)
             insert into tickets (id) select 1 where exists (select from moved)",
            "deleted 1, created 4, created 1",
        ),
    ];
    for (flags, statements) in
        [("", &statements[..]), ("--row-triggers", &statements), ("--set-based", &statements[..4])]
    {
        let shell = Shell::on_postgres().await.with_tables(TICKETS).await;
        shell.run(&format!("capture add tickets --columns title {flags}")).await.ok();
        for (statement, verbs) in statements {
            // So that MERGE takes its rows in the order given.
            shell.app(&format!("set enable_hashjoin = off; set enable_mergejoin = off; {statement}")).await;
            assert_eq!(shell.take_verbs().await, *verbs, "{flags} {statement}");
        }
    }
}

#[tokio::test]
async fn a_set_based_capture_reports_a_row_trigger_and_then_goes_row_by_row() {
    let shell = Shell::on_postgres().await.with_tables(NODES).await;
    shell.run("capture add nodes --columns kids --set-based").await.ok();
    shell.app("create trigger kids after insert on nodes for each row execute function on_row()").await;
    shell.fix_drift("capture list", "now has a row trigger of its own").await;
    shell.app("insert into nodes values (2, 1), (1, null)").await;
    assert_eq!(shell.take_verbs().await, "created 2, created 1, updated 1");
}

#[tokio::test]
async fn a_row_that_foreign_keys_update_and_then_delete_ends_deleted() {
    let tables = "create table users (id int primary key); insert into users values (1), (2), (3);
                  create table tasks (id int primary key, helper int references users on delete set null,
                                      owner int references users on delete cascade);
                  insert into tasks values (7, 1, 2)";
    let shell = Shell::on_postgres().await.with_tables(tables).await;
    shell.run("capture add tasks --all-columns").await.ok();
    shell.app("delete from users").await;
    assert_eq!(shell.take_verbs().await, "updated 7, deleted 7");
}

#[tokio::test]
async fn a_referenced_row_that_moves_between_partitions_is_emitted_once() {
    let tables = "create table parts (id int primary key, n int) partition by range (id);
                  create table low partition of parts for values from (0) to (10);
                  create table high (n int, id int not null); alter table parts attach partition high default;
                  create table uses (part int references parts on update cascade)";
    let shell = Shell::on_postgres().await.with_tables(tables).await;
    shell.run("capture add parts --all-columns").await.ok();
    shell.app("insert into parts values (1); insert into uses values (1); update parts set id = 11; update parts set id = 2").await;
    assert_eq!(shell.take_verbs().await, "created 1, deleted 1, created 11, deleted 11, created 2");
    shell.app("alter table parts detach partition high; drop table uses, parts; insert into high values (1, 1)").await;
    assert_eq!(shell.take_verbs().await, "");
}
