package run

import (
	"context"
	"sync"
)

// task is a piece of work for one worker. It may give rise to more.
type task struct {
	suite int
	// pool names the boards that it competes for, of which there are size.
	// The empty pool has no bound.
	pool string
	size int
	do   func(context.Context) []task
}

// queue hands out tasks in the plan's order, but passes over those whose
// boards are all busy, so that no worker waits while there is other work.
type queue struct {
	mu      sync.Mutex
	changed *sync.Cond
	lanes   []*lane
	open    int // tasks that wait or run
}

// lane holds the tasks of one pool. The last is the next.
type lane struct {
	pool    string
	waiting []task
	running int
}

// schedule runs suites on r.Jobs workers, each of which takes the next task
// as soon as it is free. Every task runs even after ctx ends, to give its rows.
func (r *runner) schedule(ctx context.Context, suites []*suite) {
	q := &queue{}
	q.changed = sync.NewCond(&q.mu)
	tasks := make([]task, len(suites))
	for i, s := range suites {
		tasks[i] = r.taskFor(s, func(ctx context.Context) []task { return r.prepare(ctx, s) })
	}
	q.push(tasks)
	var workers sync.WaitGroup
	for range r.Jobs {
		workers.Go(func() { q.work(ctx) })
	}
	workers.Wait()
}

func (q *queue) work(ctx context.Context) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.open > 0 {
		l := q.next()
		if l == nil {
			q.changed.Wait()
			continue
		}
		t := l.waiting[len(l.waiting)-1]
		l.waiting = l.waiting[:len(l.waiting)-1]
		l.running++
		q.mu.Unlock()
		more := t.do(ctx)
		q.mu.Lock()
		l.running--
		q.open--
		q.push(more)
		q.changed.Broadcast()
	}
}

func (q *queue) next() (best *lane) {
	first := 0
	for _, l := range q.lanes {
		if len(l.waiting) == 0 {
			continue
		}
		if t := l.waiting[len(l.waiting)-1]; (l.pool == "" || l.running < t.size) && (best == nil || t.suite < first) {
			best, first = l, t.suite
		}
	}
	return best
}

// push puts tasks, in order, before those that wait.
func (q *queue) push(tasks []task) {
	q.open += len(tasks)
	for i := len(tasks) - 1; i >= 0; i-- {
		l := q.lane(tasks[i].pool)
		l.waiting = append(l.waiting, tasks[i])
	}
}

func (q *queue) lane(pool string) *lane {
	for _, l := range q.lanes {
		if l.pool == pool {
			return l
		}
	}
	q.lanes = append(q.lanes, &lane{pool: pool})
	return q.lanes[len(q.lanes)-1]
}
