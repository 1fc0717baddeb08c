-- Listings and bookings. A released migration never changes.

alter table events add column booking_id text, add column booking_status text;

create table listings (
    id text collate "C" primary key,
    market text not null,
    version bigint not null,
    provider text not null,
    kind text not null,
    point jsonb not null,
    starts_at timestamptz not null,
    ends_at timestamptz not null,
    hourly_rate bigint not null,
    currency text not null,
    description text,
    created_at timestamptz not null,
    deleted_at timestamptz
);

-- Whoever has listed, with the profile that searches show.
create table providers (
    market text,
    id text,
    profile jsonb,
    primary key (market, id)
);

-- A range of one text lets GiST test equality. The btree_gist extension would too, but needs a
-- right on the database that the store's role may not have.
create type text_range as range (subtype = text, collation = "C");

create table bookings (
    id text collate "C" primary key,
    market text not null,
    live boolean not null,
    version bigint not null,
    status text not null,
    listing text not null,
    kind text not null,
    point jsonb not null,
    rider text not null,
    rider_profile jsonb,
    provider text not null,
    provider_profile jsonb,
    starts_at timestamptz not null,
    ends_at timestamptz not null,
    price bigint not null,
    currency text not null,
    payment_method text,
    payment_status text not null,
    buffer text not null,
    created_at timestamptz not null,
    expires_at timestamptz,
    ended_at timestamptz,
    cancellation jsonb,
    constraint bookings_have_length check (starts_at < ends_at),
    constraint bookings_live_while_taking_time
        check (live = (status in ('held', 'pending')) or status = 'confirmed'),
    constraint bookings_never_overlap exclude using gist (
        text_range(market || ' ' || provider, market || ' ' || provider, '[]') with &&,
        tstzrange(starts_at, ends_at) with &&
    ) where (live)
);
-- An id ends in 32 digits that sort by age.
create index bookings_ended on bookings (right(id, 32)) where not live;
create index bookings_ended_by_market on bookings (market, right(id, 32)) where not live;
create index bookings_ended_by_rider on bookings (rider, right(id, 32)) where not live;
create index bookings_ended_by_provider on bookings (market, provider, right(id, 32))
    where not live;

create table booking_keys (
    market text,
    rider text,
    key text,
    request jsonb not null,
    booking text not null,
    primary key (market, rider, key)
);

create table listing_keys (
    market text,
    provider text,
    key text,
    digest text not null,
    first text not null,
    primary key (market, provider, key)
);
