-- A released migration never changes: its checksum is in every database that has run it.
--
-- Each kind of record is a table, with a column for each of its fields. The writer adds `market`,
-- and `live`, which marks the rows that it loads when it starts.

create table shards (
    name text primary key,
    -- It keeps the cluster record, and every market that no shard lists.
    is_first boolean not null,
    -- When it was created or restored, in epoch milliseconds.
    store bigint not null,
    -- 0 until it has had a writer or a restore.
    fence bigint not null default 0,
    writer text,
    lease_ends timestamptz not null default '-infinity',
    -- This makes `fence` a key, so a commit's key-share lock holds off a takeover but no renewal.
    unique (name, fence)
);
create unique index shards_one_first on shards (is_first) where is_first;

-- Kept in the first shard's database. A market never changes shard.
create table placements (
    market text primary key,
    shard text not null
);

create table cluster (
    name text primary key,
    value text not null
);

create table markets (
    name text primary key,
    seq bigint not null,
    min_epoch bigint not null
);

create table quotes (
    id text collate "C" primary key,
    market text not null,
    quote jsonb not null,
    used boolean not null
);

create table trips (
    id text collate "C" primary key,
    market text not null,
    live boolean not null,
    version bigint not null,
    status text not null,
    rider text not null,
    rider_profile jsonb,
    driver text,
    driver_profile jsonb,
    quote jsonb not null,
    payment_method text,
    payment_status text not null,
    patience jsonb not null,
    matching_since timestamptz not null,
    offers_made bigint not null,
    offer text,
    offered text[] not null,
    quit text[] not null,
    queued boolean not null,
    eta_s bigint,
    created_at timestamptz not null,
    accepted_at timestamptz,
    started_at timestamptz,
    ended_at timestamptz,
    final_amount bigint,
    metered_m bigint,
    cancellation jsonb,
    constraint trips_live_until_ended
        check (live = (status not in ('completed', 'cancelled', 'unfulfilled'))),
    constraint trips_offer_or_driver check (offer is null or driver is null)
);
create unique index trips_one_active_per_rider on trips (market, rider) where live;
create unique index trips_one_active_per_driver on trips (market, driver)
    where live and driver is not null;
-- An id ends in 32 digits that sort by age.
create index trips_ended on trips (right(id, 32)) where not live;
create index trips_ended_by_market on trips (market, right(id, 32)) where not live;
create index trips_ended_by_rider on trips (rider, right(id, 32)) where not live;
create index trips_ended_by_driver on trips (market, driver, right(id, 32))
    where not live and driver is not null;

create table offers (
    id text collate "C" primary key,
    market text not null,
    live boolean not null,
    status text not null,
    trip text not null,
    driver text not null,
    pickup jsonb not null,
    dropoff jsonb not null,
    eta_s bigint,
    created_at timestamptz not null,
    expires_at timestamptz not null,
    ended_at timestamptz,
    constraint offers_live_while_open check (live = (status = 'open'))
);
create unique index offers_one_open_per_driver on offers (market, driver) where live;
create unique index offers_one_open_per_trip on offers (trip) where live;

create table drivers (
    market text,
    id text,
    version bigint not null,
    trips bigint not null,
    busy jsonb,
    idle_since timestamptz,
    primary key (market, id)
);
create unique index drivers_one_per_trip on drivers ((busy ->> 'trip')) where busy is not null;

create table confirmations (
    market text,
    rider text,
    key text,
    quote text not null,
    payment_method text,
    trip text not null,
    primary key (market, rider, key)
);

create table events (
    market text,
    seq bigint,
    at timestamptz not null,
    type text not null,
    by text not null,
    operator text,
    trip_id text,
    status text,
    version bigint,
    driver_id text,
    offer_id text,
    amount bigint,
    reason text,
    primary key (market, seq)
);

create table rider_profiles (
    id text primary key,
    profile jsonb not null
);

create table driver_profiles (
    market text,
    id text,
    profile jsonb not null,
    primary key (market, id)
);

create table checkpoints (
    market text,
    name text,
    version bigint not null,
    value text not null,
    primary key (market, name)
);

create table payments (
    id text collate "C" primary key,
    market text not null,
    live boolean not null,
    rider text not null,
    method text not null,
    currency text not null,
    status text not null,
    hold bigint not null,
    owed bigint,
    intent jsonb,
    charges jsonb not null,
    step bigint not null,
    round bigint not null,
    tries bigint not null,
    due_at timestamptz,
    cause text
);
create index payments_live on payments (id) where live;

create table webhook_cursors (
    webhook text,
    market text,
    seq bigint not null,
    primary key (webhook, market)
);

create table dead_letters (
    webhook text,
    market text,
    seq bigint,
    event jsonb not null,
    at timestamptz not null,
    cause text not null,
    replaying boolean not null,
    primary key (webhook, market, seq)
);

-- A fix is [epoch milliseconds, latitude, longitude], in ten-millionths of a degree.
create table trails (
    trip text collate "C" primary key,
    market text not null,
    live boolean not null,
    chunks bigint not null,
    tail jsonb not null,
    heard_at timestamptz not null,
    silent boolean not null,
    ended_at timestamptz
);
create index trails_live on trails (trip) where live;
create index trails_ended on trails (ended_at) where ended_at is not null;

create table trail_chunks (
    trip text collate "C",
    number bigint,
    market text not null,
    crumbs jsonb not null,
    primary key (trip, number)
);

create table audit (
    id text collate "C" primary key,
    at timestamptz not null,
    operator text not null,
    method text not null,
    path text not null,
    query text,
    reason text,
    body text,
    status integer
);

-- Trips with their quotes spread out, for reports.
create view rides as
select id, market, status, rider, driver,
    quote ->> 'product' as product,
    (quote #>> '{pickup,lat}')::float8 as pickup_lat,
    (quote #>> '{pickup,lng}')::float8 as pickup_lng,
    (quote #>> '{dropoff,lat}')::float8 as dropoff_lat,
    (quote #>> '{dropoff,lng}')::float8 as dropoff_lng,
    (quote ->> 'estimate_m')::bigint as estimate_m,
    quote #>> '{tariff,currency}' as currency,
    (quote #>> '{tariff,multiplier}')::numeric as multiplier,
    (quote ->> 'amount')::bigint as quoted_amount,
    final_amount,
    (cancellation ->> 'fee')::bigint as cancellation_fee,
    created_at, accepted_at, started_at, ended_at
from trips;

-- One commit, in one round trip. False if the fence has moved.
--
-- A changed row is deleted and inserted, because the unique indexes are checked row by row, and
-- one batch may pass a driver from one trip to another.
create function hexhail_commit(shard text, held bigint, batch jsonb) returns boolean
language plpgsql as $$
declare
    part record;
begin
    perform from shards where name = shard and fence = held for key share;
    if not found then
        return false;
    end if;
    for part in
        select * from jsonb_to_recordset(batch) as p(kind text, key text[], old jsonb, new jsonb)
    loop
        if part.old <> '[]' then
            execute format(
                'delete from %1$I t using jsonb_populate_recordset(null::%1$I, $1) k where %2$s',
                part.kind,
                (select string_agg(format('t.%1$I = k.%1$I', c), ' and ') from unnest(part.key) c)
            ) using part.old;
        end if;
        execute format(
            'insert into %1$I select * from jsonb_populate_recordset(null::%1$I, $1)', part.kind
        ) using part.new;
    end loop;
    return true;
end
$$;
