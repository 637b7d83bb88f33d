package firmware

import "fmt"

func parseSRec(image *Image, file []byte) error {
	addressBytes := [...]int{0, 2, 3, 4, -1, 2, 3, 4, 3, 2} // the fewest, by record type
	var records uint64
	var counted bool // a count record also shows that nothing is missing
	ended, err := eachRecord(file, "S", 2, func(head, record []byte) (bool, error) {
		kind := head[1] - '0'
		if kind > 9 || addressBytes[kind] < 0 {
			return false, fmt.Errorf("%q is not a record type", head)
		}
		start := 1 + addressBytes[kind]
		if len(record) != int(record[0])+1 || len(record) <= start {
			return false, errRecordLength
		}
		if byteSum(record) != 0xff {
			return false, errRecordChecksum
		}
		if counted = kind == 5 || kind == 6; counted {
			return false, checkCount(record[1:len(record)-1], records)
		}
		if 1 <= kind && kind <= 3 {
			records++
			image.add(0, bigEndian(record[1:start]), record[start:len(record)-1])
		}
		return kind >= 7, nil
	})
	if err == nil && !ended && !counted {
		return errNoEndRecord
	}
	return err
}

// checkCount holds a count record to the data records before it. Some toolchains
// widen the count to 4 bytes, and some let it wrap.
func checkCount(field []byte, records uint64) error {
	if len(field) > 4 {
		return errRecordLength
	}
	if count := bigEndian(field); count != records%(1<<(8*len(field))) {
		return fmt.Errorf("it counts %d data records, but there are %d", count, records)
	}
	return nil
}
