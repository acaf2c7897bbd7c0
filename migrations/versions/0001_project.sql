-- Rows that several gateways write (sessions, spend, cooldowns, handles) are locked last, table by
-- table and in key order, so that two batches cannot deadlock.
--
-- A fresh fold runs these functions on temporary tables that hide the projections by name. So they
-- name no schema, and use these types in place of the projections' own row types.
CREATE TYPE session_step AS (
    task text, session text, client text, parent_session text, opened_at timestamptz,
    outcome text, rescued boolean
);
CREATE TYPE ended_attempt AS (
    ended_at timestamptz, task text, client text, provider text, model text, purpose text,
    outcome text, cost_usd numeric, input_tokens bigint, cache_read_tokens bigint,
    cache_write_tokens bigint, output_tokens bigint, usage_source text
);

-- A key for values that may be too long to index together.
CREATE FUNCTION hashed(key text) RETURNS uuid LANGUAGE sql STABLE
RETURN encode(substr(sha256(convert_to(key, 'UTF8')), 1, 16), 'hex')::uuid;

-- A step is an operation that opened, or with an outcome, one that closed.
CREATE FUNCTION project_sessions(steps session_step[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO sessions AS s
    SELECT hashed(ROW(task, session)::text), min(opened_at), max(opened_at),
        count(*) - count(outcome), count(*) FILTER (WHERE outcome = 'failed'),
        count(*) FILTER (WHERE rescued), task, session, min(client), min(parent_session)
    FROM unnest(steps)
    GROUP BY task, session
    ORDER BY task, session
    ON CONFLICT (id) DO UPDATE SET
        first_at = least(s.first_at, excluded.first_at),
        last_at = greatest(s.last_at, excluded.last_at),
        operations = s.operations + excluded.operations,
        failed_operations = s.failed_operations + excluded.failed_operations,
        rescued_operations = s.rescued_operations + excluded.rescued_operations,
        client = least(s.client, excluded.client),
        parent_session = least(s.parent_session, excluded.parent_session);
END $$;

CREATE FUNCTION project_spend(ended ended_attempt[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO spend AS s
    SELECT (ended_at AT TIME ZONE 'UTC')::date,
        hashed(ROW(task, client, provider, model, purpose = 'discovery')::text),
        task, client, provider, model, purpose = 'discovery',
        count(*), count(*) FILTER (WHERE outcome = 'failed'), count(*) - count(cost_usd),
        sum(input_tokens), sum(cache_read_tokens), sum(cache_write_tokens), sum(output_tokens),
        coalesce(sum(cost_usd), 0), coalesce(sum(cost_usd) FILTER (WHERE outcome = 'failed'), 0),
        count(*) FILTER (WHERE usage_source = 'estimated')
    FROM unnest(ended)
    GROUP BY 1, 3, 4, 5, 6, 7
    ORDER BY 1, 3, 4, 5, 6, 7
    ON CONFLICT (day, id) DO UPDATE SET
        attempts = s.attempts + excluded.attempts,
        failed_attempts = s.failed_attempts + excluded.failed_attempts,
        unpriced_attempts = s.unpriced_attempts + excluded.unpriced_attempts,
        input_tokens = s.input_tokens + excluded.input_tokens,
        cache_read_tokens = s.cache_read_tokens + excluded.cache_read_tokens,
        cache_write_tokens = s.cache_write_tokens + excluded.cache_write_tokens,
        output_tokens = s.output_tokens + excluded.output_tokens,
        cost_usd = s.cost_usd + excluded.cost_usd,
        failed_cost_usd = s.failed_cost_usd + excluded.failed_cost_usd,
        estimated_attempts = s.estimated_attempts + excluded.estimated_attempts;
END $$;

-- The highest position wins, whichever commits first, so that a rebuild gives the same rows.
CREATE FUNCTION project_cooldowns(batch events[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO cooldowns AS c
    SELECT DISTINCT ON (1, 2, 3, 4)
        data #>> '{scope,level}', coalesce(data #>> '{scope,provider}', ''),
        coalesce(data #>> '{scope,key}', ''), coalesce(data #>> '{scope,model}', ''),
        position, type = 'cooldown_closed', (data ->> 'until')::timestamptz, data ->> 'cause',
        coalesce((data -> 'strikes')::integer, 1),
        ARRAY(SELECT jsonb_array_elements_text(data -> 'providers'))
    FROM unnest(batch)
    ORDER BY 1, 2, 3, 4, position DESC
    ON CONFLICT (level, provider, key, model) DO UPDATE SET
        position = excluded.position, closed = excluded.closed, until = excluded.until,
        cause = excluded.cause, strikes = excluded.strikes, providers = excluded.providers
    WHERE c.position < excluded.position;
END $$;

CREATE FUNCTION project_handles(batch events[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO handles AS h
    SELECT DISTINCT ON (handle) handle, position, data ->> 'provider', data ->> 'key_fingerprint'
    FROM unnest(batch), jsonb_array_elements_text(data -> 'handles') AS handle
    WHERE octet_length(handle) <= 2000  -- an id too long to index must not cost the attempt its bill
    ORDER BY handle, position DESC
    ON CONFLICT (handle) DO UPDATE SET
        position = excluded.position, provider = excluded.provider,
        key_fingerprint = excluded.key_fingerprint
    WHERE h.position < excluded.position;
END $$;

-- Gives the ended attempt, or NULL if it had ended already: an attempt is billed once.
CREATE FUNCTION project_ending(e events) RETURNS ended_attempt LANGUAGE plpgsql AS $$
DECLARE
    usage jsonb := e.data -> 'usage';
    ended ended_attempt;
BEGIN
    INSERT INTO attempts AS a (
        operation, attempt, started_at, ended_at, task, session, client, provider, model, purpose,
        outcome, kind, usage_source, cost_usd, input_tokens, cache_read_tokens, cache_write_tokens,
        output_tokens, cache_write_1h_tokens, web_searches
    ) VALUES (
        e.stream, (e.data -> 'attempt')::integer, e.at, e.at, e.task, e.session,
        e.data ->> 'client', e.data ->> 'provider', e.data ->> 'model', e.data ->> 'purpose',
        e.data ->> 'outcome', e.data #>> '{failure,kind}', e.data ->> 'usage_source',
        (e.data ->> 'cost_usd')::numeric,
        coalesce((usage -> 'input')::bigint, 0), coalesce((usage -> 'cache_read')::bigint, 0),
        coalesce((usage -> 'cache_write')::bigint, 0), coalesce((usage -> 'output')::bigint, 0),
        coalesce((usage -> 'cache_write_1h')::bigint, 0),
        coalesce((usage -> 'web_searches')::bigint, 0)
    )
    ON CONFLICT (operation, attempt) DO UPDATE SET
        ended_at = excluded.ended_at, outcome = excluded.outcome, kind = excluded.kind,
        usage_source = excluded.usage_source, cost_usd = excluded.cost_usd,
        input_tokens = excluded.input_tokens, cache_read_tokens = excluded.cache_read_tokens,
        cache_write_tokens = excluded.cache_write_tokens, output_tokens = excluded.output_tokens,
        cache_write_1h_tokens = excluded.cache_write_1h_tokens, web_searches = excluded.web_searches
    WHERE a.outcome IS NULL
    RETURNING ended_at, task, client, provider, model, purpose, outcome, cost_usd, input_tokens,
        cache_read_tokens, cache_write_tokens, output_tokens, usage_source
    INTO ended;
    RETURN ended;
END $$;

-- Applies events, oldest first. Every row of a projection comes from here.
-- A plan made while a table was small is kept as it grows, so it must not be a scan.
CREATE FUNCTION project_events(batch events[]) RETURNS void LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
DECLARE
    e events;
    step session_step;
    steps session_step[];
    ending ended_attempt;
    ended ended_attempt[];
    cooling events[];
    holding events[];
BEGIN
    FOREACH e IN ARRAY batch LOOP
        IF e.type = 'operation_opened' THEN
            INSERT INTO operations (
                id, writer, opened_at, task, session, client, protocol, requested_model, agent,
                parent_session, request_digest
            ) VALUES (
                e.stream, e.writer, e.at, e.task, e.session, e.data ->> 'client',
                e.data ->> 'protocol', e.data ->> 'requested_model', e.data ->> 'agent',
                e.data ->> 'parent_session', e.data ->> 'request_digest'
            )
            RETURNING task, session, client, parent_session, opened_at, outcome, rescued INTO step;
            steps := steps || step;
        ELSIF e.type = 'attempt_started' THEN
            INSERT INTO attempts (
                operation, attempt, started_at, task, session, client, provider, model, purpose,
                key, billing
            ) VALUES (
                e.stream, (e.data -> 'attempt')::integer, e.at, e.task, e.session,
                e.data ->> 'client', e.data ->> 'provider', e.data ->> 'model',
                e.data ->> 'purpose', (e.data ->> 'key')::integer, e.data ->> 'billing'
            );
        ELSIF e.type = 'attempt_ended' THEN
            ending := project_ending(e);
            IF ending.ended_at IS NOT NULL THEN ended := ended || ending; END IF;
            IF e.data ? 'handles' THEN holding := holding || e; END IF;
        ELSIF e.type = 'operation_closed' THEN
            UPDATE operations SET
                closed_at = e.at, outcome = e.data ->> 'outcome', kind = e.data ->> 'kind',
                attempts = (e.data -> 'attempts')::integer,
                rescued = coalesce((e.data -> 'rescued')::boolean, false)
            WHERE id = e.stream AND closed_at IS NULL
            RETURNING task, session, client, parent_session, opened_at, outcome, rescued INTO step;
            IF step.outcome = 'failed' OR step.rescued THEN steps := steps || step; END IF;
        ELSIF e.type IN ('cooldown_opened', 'cooldown_closed') THEN
            cooling := cooling || e;
        END IF;
    END LOOP;
    IF steps IS NOT NULL THEN PERFORM project_sessions(steps); END IF;
    IF ended IS NOT NULL THEN PERFORM project_spend(ended); END IF;
    IF cooling IS NOT NULL THEN PERFORM project_cooldowns(cooling); END IF;
    IF holding IS NOT NULL THEN PERFORM project_handles(holding); END IF;
END $$;
