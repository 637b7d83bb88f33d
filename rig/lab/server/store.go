package server

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"hilrig/rig"
	"hilrig/rig/lab"
	"hilrig/rig/lab/wire"
)

// The names of a lab in JetStream.
const (
	stateBucket = "rig-state"
	filesBucket = "rig-files"
	logStream   = "rig-log"
	logSubject  = "riglog"
)

// oneTry bounds a request to JetStream, which a lost node may never answer.
const oneTry = 4 * time.Second

// store is what the server keeps in JetStream. A write that fails for good
// closes the connection, so that nobody hears of what was not stored.
type store struct {
	endpoint *wire.Endpoint
	ctx      context.Context
	scratch  string
	logger   *slog.Logger
	// putting limits the files being written, so that none runs out of time behind the others.
	putting chan struct{}

	js                       jetstream.JetStream
	state                    jetstream.KeyValue
	files                    jetstream.ObjectStore
	stateStream, filesStream jetstream.Stream

	mu        sync.Mutex
	revisions map[string]uint64
}

func openStore(e *wire.Endpoint, scratch string, logger *slog.Logger) (st *store, err error) {
	st = &store{endpoint: e, ctx: e.Context(), scratch: scratch, logger: logger, putting: make(chan struct{}, 8), revisions: map[string]uint64{}}
	if st.js, err = jetstream.New(e.Conn()); err != nil {
		return nil, err
	}
	replicas := 1
	if e.Conn().ConnectedClusterName() != "" {
		replicas = 3
	}
	// What exists stays as it is, so that a cluster's owner may make it otherwise.
	return st, st.must("set up JetStream", func(ctx context.Context) (err error) {
		if st.state, err = st.js.KeyValue(ctx, stateBucket); errors.Is(err, jetstream.ErrBucketNotFound) {
			st.state, err = st.js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: stateBucket, Replicas: replicas})
		}
		if err != nil {
			return err
		}
		if st.files, err = st.js.ObjectStore(ctx, filesBucket); errors.Is(err, jetstream.ErrBucketNotFound) {
			st.files, err = st.js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: filesBucket, Replicas: replicas})
		}
		if err != nil {
			return err
		}
		if _, err = st.js.Stream(ctx, logStream); errors.Is(err, jetstream.ErrStreamNotFound) {
			_, err = st.js.CreateStream(ctx, jetstream.StreamConfig{Name: logStream, Subjects: []string{logSubject}, Replicas: replicas})
		}
		if err == nil {
			st.stateStream, err = st.js.Stream(ctx, "KV_"+stateBucket)
		}
		if err == nil {
			st.filesStream, err = st.js.Stream(ctx, "OBJ_"+filesBucket)
		}
		return err
	})
}

var errRival = errors.New("another rig serve is using this cluster's account; a lab has one server")

// try does something until it works, for as long as a cluster may need to mend itself.
func (st *store) try(ctx context.Context, what string, each time.Duration, do func(context.Context) error) error {
	said := ""
	err := wire.Retry(ctx, lab.Patience, func() error {
		ctx, cancel := context.WithTimeout(ctx, each)
		defer cancel()
		err := do(ctx)
		if err == nil || errors.Is(err, errRival) || errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount) || st.ctx.Err() != nil {
			return err
		} else if err.Error() != said {
			said = err.Error()
			st.logger.Warn("trying again", "to", what, "error", err)
		}
		return wire.Again(err)
	})
	if err != nil {
		return rig.Faultf(rig.Interrupted, "%s: %v", what, cmp.Or(context.Cause(st.ctx), err))
	}
	return nil
}

// must is try for what the server cannot go on without.
func (st *store) must(what string, do func(context.Context) error) error {
	err := st.try(st.ctx, what, oneTry, do)
	if err != nil {
		st.endpoint.Fail(err)
		st.endpoint.Conn().Close()
	}
	return err
}

func (st *store) revision(key string) uint64 {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.revisions[key]
}

func (st *store) setRevision(key string, revision uint64) {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.revisions[key] = revision
}

// save writes a key by compare-and-set, so that a delayed write cannot undo a later one.
func save[T any](st *store, key string, value T) error {
	data, err := json.Marshal(value)
	last := st.revision(key)
	return st.must("store "+key, func(ctx context.Context) error {
		if err != nil {
			return err
		}
		revision, err := st.state.Update(ctx, key, data, last)
		if err != nil { // though this try, or an earlier one, may have landed
			entry, unread := st.state.Get(ctx, key)
			if unread != nil || entry.Revision() <= last {
				return err
			} else if revision = entry.Revision(); !bytes.Equal(entry.Value(), data) {
				return errRival
			}
		}
		st.setRevision(key, revision)
		return nil
	})
}

// forget removes a key, or all under a prefix that ends in a dot, and leaves no marker.
func (st *store) forget(key string) error {
	subject := "$KV." + stateBucket + "." + key
	st.mu.Lock()
	if delete(st.revisions, key); strings.HasSuffix(key, ".") {
		subject += ">"
		for known := range st.revisions {
			if strings.HasPrefix(known, key) {
				delete(st.revisions, known)
			}
		}
	}
	st.mu.Unlock()
	return st.must("remove "+key, func(ctx context.Context) error { return st.stateStream.Purge(ctx, jetstream.WithPurgeSubject(subject)) })
}

// all reads every key.
func (st *store) all() (values map[string][]byte, err error) {
	err = st.try(st.ctx, "read the lab's state", time.Minute, func(ctx context.Context) error {
		values = map[string][]byte{}
		watcher, err := st.state.WatchAll(ctx, jetstream.IgnoreDeletes())
		if err != nil {
			return err
		}
		defer watcher.Stop() //nolint:errcheck // the cluster drops an idle consumer by itself
		for entry := range watcher.Updates() {
			if entry == nil {
				return nil
			} else if entry.Key() != serverKey {
				values[entry.Key()] = entry.Value()
				st.setRevision(entry.Key(), entry.Revision())
			}
		}
		return errors.New("the reading was cut short")
	})
	return values, err
}

// note adds one message to the action log, unless it has just had one with that id.
func (st *store) note(id string, deeds ...lab.Deed) error {
	id = cmp.Or(id, rand.Text())
	var data []byte
	for _, d := range deeds {
		d.What, d.On, d.Detail = lab.Clip(d.What), lab.Clip(d.On), lab.Clip(d.Detail)
		line, err := json.Marshal(d)
		if data = append(append(data, line...), '\n'); err != nil || len(data) > wire.MaxRequest {
			return cmp.Or(err, errors.New("there is too much to log at once"))
		}
	}
	return st.must("write the action log", func(ctx context.Context) error {
		_, err := st.js.Publish(ctx, logSubject, data, jetstream.WithMsgID(id))
		return err
	})
}

// readLog writes the deeds of the latest span of time, as lines of JSON.
func (st *store) readLog(ctx context.Context, span time.Duration, w io.Writer) error {
	reader, err := st.js.OrderedConsumer(ctx, logStream, jetstream.OrderedConsumerConfig{
		DeliverPolicy: jetstream.DeliverByStartTimePolicy, OptStartTime: new(time.Now().Add(-span)), InactiveThreshold: 30 * time.Second,
	})
	if err != nil || reader.CachedInfo().NumPending == 0 {
		return err
	}
	left := reader.CachedInfo().NumPending
	messages, err := reader.Messages()
	if err != nil {
		return err
	}
	defer messages.Stop()
	for ; left > 0 && err == nil; left-- {
		var m jetstream.Msg
		if m, err = messages.Next(jetstream.NextContext(ctx)); err == nil {
			_, err = w.Write(m.Data())
		}
	}
	return err
}
