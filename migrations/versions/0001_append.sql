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
) RETURNS boolean LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    stored events[];
BEGIN
    -- Upkeep takes this lock exclusively, so no chunk or projection changes under an append.
    PERFORM pg_advisory_xact_lock_shared(hashtext('tallygate'), hashtext('append'));
    IF cardinality(digests) + cardinality(assumed) > 0 THEN
        IF NOT store_chunks(digests, bodies, assumed) THEN RETURN false; END IF;
    END IF;
    WITH placed AS (
        SELECT nextval('events_position_seq') AS position, * FROM unnest(batch)
    ), fresh AS (
        INSERT INTO events AS e (
            position, writer, at, stream, sequence, version, type, task, session, content_digest,
            data
        )
        SELECT position, writer_id, at, stream, sequence, version, type, task, session,
            content_digest, data
        FROM placed
        ON CONFLICT (stream, sequence) DO NOTHING
        RETURNING position, e
    ), kept AS (
        INSERT INTO contents SELECT position, body, manifest FROM placed
        WHERE content_digest IS NOT NULL AND position = ANY (ARRAY(SELECT position FROM fresh))
    )
    SELECT ARRAY(SELECT e FROM fresh ORDER BY position) INTO stored;
    PERFORM project_events(stored);
    RETURN true;
END $$;
