package firmware

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
)

// Intel HEX and S-record files are both lines of hex digits with a checksum.

const (
	byteOrderMark = "\ufeff"
	// blank includes the NUL and Ctrl-Z with which older tools pad a file.
	blank = " \t\r\n\x00\x1a"
)

func startsWithRecord(mark string) func([]byte) bool {
	return func(file []byte) bool {
		text := bytes.TrimLeft(bytes.TrimPrefix(file, []byte(byteOrderMark)), " \t\r\n")
		const shortest = 10
		return len(text) >= shortest && bytes.EqualFold(text[:1], []byte(mark)) &&
			len(bytes.Trim(text[1:shortest], "0123456789abcdefABCDEF")) == 0
	}
}

// eachRecord calls visit with each line's first head bytes and the rest of it
// decoded, until visit reports the end record. Nothing may follow that.
func eachRecord(file []byte, mark string, head int, visit func(head, record []byte) (end bool, err error)) (ended bool, err error) {
	if bytes.HasPrefix(file, []byte("\xff\xfe")) || bytes.HasPrefix(file, []byte("\xfe\xff")) {
		return false, errors.New("it was saved as UTF-16, not as plain text")
	}
	file = bytes.TrimPrefix(file, []byte(byteOrderMark))
	if !bytes.Contains(file, []byte("\n")) {
		file = bytes.ReplaceAll(file, []byte("\r"), []byte("\n"))
	}
	var record []byte
	number := 0
	for line := range bytes.Lines(file) {
		number++
		for len(line) > 0 && line[len(line)-1] <= ' ' {
			line = line[:len(line)-1]
		}
		if len(line) > 0 && line[0] <= ' ' {
			line = bytes.TrimLeft(line, blank)
		}
		switch {
		case len(line) == 0:
			continue
		case ended:
			err = errors.New("there is more after the end record, as when two files are joined")
		case len(line) <= head || line[0] != mark[0] && !bytes.EqualFold(line[:1], []byte(mark)):
			err = fmt.Errorf("a record starts with %q", mark)
		default:
			if record, err = hex.AppendDecode(record[:0], line[head:]); err != nil {
				err = errors.New("the record is not pairs of hex digits")
			} else {
				ended, err = visit(line[:head], record)
			}
		}
		if err != nil {
			return false, fmt.Errorf("line %d: %w", number, err)
		}
	}
	return ended, nil
}

func byteSum(data []byte) (sum byte) {
	for _, b := range data {
		sum += b
	}
	return sum
}

func bigEndian(data []byte) (value uint64) {
	for _, b := range data {
		value = value<<8 | uint64(b)
	}
	return value
}

var (
	errRecordLength   = errors.New("the record's length is wrong")
	errRecordChecksum = errors.New("the record's checksum is wrong")
	errNoEndRecord    = errors.New("it has no end record, so it is cut short")
)
