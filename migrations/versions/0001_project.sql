-- Rows that several gateways write (spend, cooldowns, handles) are locked last, table by table and
-- in key order, so that two batches cannot deadlock.

CREATE FUNCTION project_spend(ended attempts[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO spend AS s
    SELECT (ended_at AT TIME ZONE 'UTC')::date,
        encode(substr(sha256(convert_to(
            ROW(task, client, provider, model, purpose = 'discovery')::text, 'UTF8'
        )), 1, 16), 'hex')::uuid,
        task, client, provider, model, purpose = 'discovery',
        count(*), count(*) FILTER (WHERE outcome = 'failed'), count(*) - count(cost_usd),
        sum(input_tokens), sum(cache_read_tokens), sum(cache_write_tokens), sum(output_tokens),
        coalesce(sum(cost_usd), 0), coalesce(sum(cost_usd) FILTER (WHERE outcome = 'failed'), 0)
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
        failed_cost_usd = s.failed_cost_usd + excluded.failed_cost_usd;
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
CREATE FUNCTION project_ending(e events) RETURNS attempts LANGUAGE plpgsql AS $$
DECLARE
    usage jsonb := e.data -> 'usage';
    ended attempts;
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
    RETURNING * INTO ended;
    RETURN ended;
END $$;

-- Applies events, oldest first. Nothing else writes to a projection.
-- A plan made while a table was small is kept as it grows, so it must not be a scan.
CREATE FUNCTION project_events(batch events[]) RETURNS void LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
DECLARE
    e events;
    ending attempts;
    ended attempts[];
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
            );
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
            IF ending.operation IS NOT NULL THEN ended := ended || ending; END IF;
            IF e.data ? 'handles' THEN holding := holding || e; END IF;
        ELSIF e.type = 'operation_closed' THEN
            UPDATE operations SET
                closed_at = e.at, outcome = e.data ->> 'outcome', kind = e.data ->> 'kind',
                attempts = (e.data -> 'attempts')::integer,
                rescued = coalesce((e.data -> 'rescued')::boolean, false)
            WHERE id = e.stream AND closed_at IS NULL;
        ELSIF e.type IN ('cooldown_opened', 'cooldown_closed') THEN
            cooling := cooling || e;
        END IF;
    END LOOP;
    IF ended IS NOT NULL THEN PERFORM project_spend(ended); END IF;
    IF cooling IS NOT NULL THEN PERFORM project_cooldowns(cooling); END IF;
    IF holding IS NOT NULL THEN PERFORM project_handles(holding); END IF;
END $$;
