package host

import "bytes"

// Tail keeps the end of a program's output, to quote in an error.
type Tail []byte

func (t *Tail) Write(data []byte) (int, error) {
	const kept = 300
	*t = append(*t, data...)
	*t = (*t)[max(0, len(*t)-kept):]
	return len(data), nil
}

func (t Tail) String() string { return string(bytes.TrimSpace(t)) }
