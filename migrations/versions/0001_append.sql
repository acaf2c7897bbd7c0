-- Stores new chunks, and tells whether those that the writer takes for stored still are.
CREATE FUNCTION store_chunks(digests bytea[], bodies bytea[], assumed bytea[]) RETURNS boolean
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
BEGIN
    IF (SELECT count(*) FROM chunks WHERE digest = ANY (assumed)) < cardinality(assumed) THEN
        RETURN false;
    END IF;
    INSERT INTO chunks SELECT * FROM unnest(digests, bodies) ORDER BY 1 ON CONFLICT DO NOTHING;
    RETURN true;
END $$;

CREATE TYPE new_event AS (
    stream uuid, sequence integer, at timestamptz, type text, version smallint, task text,
    session text, data jsonb, content_digest bytea, body bytea, manifest bytea
);

-- The one way to write. False, with nothing stored, if an assumed chunk has been pruned.
CREATE FUNCTION append_events(
    writer_id bigint, batch new_event[], digests bytea[], bodies bytea[], assumed bytea[]
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    n new_event;
    e events;
    stored events[] := '{}';
BEGIN
    -- Upkeep takes this lock exclusively, so no chunk or projection changes under an append.
    PERFORM pg_advisory_xact_lock_shared(hashtext('tallygate'), hashtext('append'));
    IF cardinality(digests) + cardinality(assumed) > 0 THEN
        IF NOT store_chunks(digests, bodies, assumed) THEN RETURN false; END IF;
    END IF;
    FOREACH n IN ARRAY batch LOOP
        INSERT INTO events (
            writer, at, stream, sequence, version, type, task, session, content_digest, data
        ) VALUES (
            writer_id, n.at, n.stream, n.sequence, n.version, n.type, n.task, n.session,
            n.content_digest, n.data
        )
        ON CONFLICT (stream, sequence) DO NOTHING
        RETURNING * INTO e;
        CONTINUE WHEN NOT FOUND;
        stored := stored || e;
        IF n.content_digest IS NOT NULL THEN
            INSERT INTO contents VALUES (e.position, n.body, n.manifest);
        END IF;
    END LOOP;
    PERFORM project_events(stored);
    RETURN true;
END $$;
