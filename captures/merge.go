package captures

import (
	"bufio"
	"cmp"
	"container/heap"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"hilrig/captures/pcap"
)

const (
	spoolSuffix = ".pcapng"
	// lookAhead is how many bytes of a spool are sorted at a time. A source's own
	// records are only nearly in order, since several CPUs stamp them.
	lookAhead = 64 << 10
)

// MergeSpools writes a Recorder's folder into one pcapng file in time order, and
// then removes the folder. It also mends what a killed run left. Its memory
// grows with the sources that ran at one time, and not with their length.
func MergeSpools(folder, path string) error {
	m := merger{indexes: map[pcap.Interface]int{}}
	if err := m.merge(folder, path); err != nil {
		return fmt.Errorf("merge %s into %s: %w", folder, path, err)
	}
	return nil
}

type merger struct {
	inputs     []*input
	interfaces []pcap.Interface
	packets    []uint64
	indexes    map[pcap.Interface]int
	queue      queue
	read       int       // records so far
	spare      []*queued // written, for reuse
}

// input is one spool. It is open only while the merge is within its times.
type input struct {
	path   string
	index  int   // of its interface in the merged file
	first  int64 // the earliest time in its first lookAhead bytes
	file   *os.File
	reader *pcap.Reader
	ahead  int // bytes in the queue
}

func (in *input) open() (err error) {
	if in.file, err = os.Open(in.path); err != nil {
		return err
	}
	if in.reader, err = pcap.NewReader(in.file); err != nil {
		in.close()
		return fmt.Errorf("%s: %w", in.path, err)
	}
	return nil
}

// next is false at the end of the spool, which a kill may have cut.
func (in *input) next(r *pcap.Record) (bool, error) {
	err := in.reader.Next(r)
	if errors.Is(err, io.EOF) || errors.Is(err, pcap.ErrCutOff) {
		return false, nil
	}
	return err == nil, err
}

func (in *input) close() {
	_ = in.file.Close() // it was only read
	in.file, in.reader = nil, nil
}

func (m *merger) merge(folder, path string) error {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	var spools []string
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), spoolSuffix) {
			spools = append(spools, filepath.Join(folder, entry.Name()))
			if err := m.survey(spools[len(spools)-1]); err != nil {
				return err
			}
		}
	}
	file, err := renameio.NewPendingFile(path, renameio.WithPermissions(0o666), renameio.WithTempDir(filepath.Dir(path)))
	if err != nil {
		return err
	}
	defer func() {
		_ = file.Cleanup() // nothing is left to clean after a success
		for _, in := range m.inputs {
			in.close()
		}
	}()
	if err := m.write(bufio.NewWriterSize(file, 128<<10)); err != nil {
		return err
	}
	if err := file.CloseAtomicallyReplace(); err != nil {
		return err
	}
	for _, spool := range spools {
		err = errors.Join(err, os.Remove(spool))
	}
	if len(spools) == len(entries) {
		err = errors.Join(err, os.Remove(folder))
	}
	return err
}

// survey learns a spool's interface, and when it starts.
func (m *merger) survey(path string) error {
	if info, err := os.Stat(path); err != nil || info.Size() == 0 { // killed before its header
		return err
	}
	in := &input{path: path, first: math.MaxInt64}
	if err := in.open(); err != nil {
		return err
	}
	defer in.close()
	var r pcap.Record
	for size := 0; size < lookAhead; size += len(r.Data) + 1 {
		if more, err := in.next(&r); err != nil {
			return err
		} else if !more {
			break
		}
		in.first = min(in.first, r.Time)
	}
	if len(in.reader.Interfaces) == 0 {
		return nil
	}
	declared := in.reader.Interfaces[0]
	declared.Lost, declared.Start, declared.End = 0, 0, 0
	index, known := m.indexes[declared]
	if !known {
		index = len(m.interfaces)
		m.indexes[declared], m.interfaces, m.packets = index, append(m.interfaces, declared), append(m.packets, 0)
	}
	in.index, m.inputs = index, append(m.inputs, in)
	return nil
}

// write leaves its errors to out, which keeps the first.
func (m *merger) write(out *bufio.Writer) error {
	b := pcap.AppendSection(nil)
	for _, in := range m.interfaces {
		b = pcap.AppendInterface(b, in)
	}
	_, _ = out.Write(b)
	slices.SortStableFunc(m.inputs, func(a, b *input) int { return cmp.Compare(a.first, b.first) })
	for waiting := m.inputs; len(waiting)+len(m.queue) > 0; {
		var in *input
		if len(waiting) > 0 && (len(m.queue) == 0 || waiting[0].first <= m.queue[0].time) {
			in, waiting = waiting[0], waiting[1:]
			if err := in.open(); err != nil {
				return err
			}
			// Close the last recording's account, so that readers know of the pause.
			if earlier := m.interfaces[in.index]; earlier.End != 0 && earlier.End <= in.first && in.first != math.MaxInt64 {
				_, _ = out.Write(pcap.AppendStatistics(nil, in.index, earlier, m.packets[in.index]))
			}
		} else {
			q := heap.Pop(&m.queue).(*queued)
			_, _ = out.Write(q.record)
			in, m.spare = q.from, append(m.spare, q)
			in.ahead -= len(q.record)
		}
		if err := m.refill(in); err != nil {
			return err
		}
	}
	for index, in := range m.interfaces {
		if in.Start != 0 {
			_, _ = out.Write(pcap.AppendStatistics(nil, index, in, m.packets[index]))
		}
	}
	return out.Flush()
}

// refill queues an input's next records, and adds up its statistics at its end.
func (m *merger) refill(in *input) error {
	var r pcap.Record
	for in.reader != nil && in.ahead < lookAhead {
		if more, err := in.next(&r); err != nil {
			return fmt.Errorf("%s: %w", in.path, err)
		} else if !more {
			total, part := &m.interfaces[in.index], in.reader.Interfaces[0]
			total.Lost += part.Lost
			total.Start, total.End = cmp.Or(min(total.Start, part.Start), total.Start, part.Start), max(total.End, part.End)
			in.close()
			break
		}
		if len(m.spare) == 0 {
			m.spare = append(m.spare, &queued{})
		}
		q := m.spare[len(m.spare)-1]
		m.spare = m.spare[:len(m.spare)-1]
		if cap(q.record) > 2*len(r.Data)+2048 { // or each would grow to the largest frame
			q.record = nil
		}
		r.Interface = in.index
		*q = queued{r.Time, m.read, in, pcap.AppendRecord(q.record[:0], &r)}
		heap.Push(&m.queue, q)
		in.ahead += len(q.record)
		m.packets[in.index]++
		m.read++
	}
	return nil
}

type queued struct {
	time   int64
	order  int // keeps records of one time as they were
	from   *input
	record []byte
}

// queue is a heap of records, earliest first.
type queue []*queued

func (q queue) Len() int { return len(q) }

func (q queue) Less(i, j int) bool {
	return q[i].time < q[j].time || q[i].time == q[j].time && q[i].order < q[j].order
}

func (q queue) Swap(i, j int) { q[i], q[j] = q[j], q[i] }

func (q *queue) Push(x any) { *q = append(*q, x.(*queued)) }

func (q *queue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}
