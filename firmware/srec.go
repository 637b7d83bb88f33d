package firmware

import "fmt"

func parseSRec(image *Image, file []byte) error {
	addressBytes := [...]int{2, 2, 3, 4, 0, 2, 3, 4, 3, 2} // by record type
	var records uint64
	var counted bool // a count record also shows that nothing is missing
	ended, err := eachRecord(file, "S", 2, func(head, record []byte) (bool, error) {
		kind := head[1] - '0'
		if kind > 9 || addressBytes[kind] == 0 {
			return false, fmt.Errorf("%q is not a record type", head)
		}
		start := 1 + addressBytes[kind]
		if len(record) != int(record[0])+1 || len(record) <= start {
			return false, errRecordLength
		}
		if byteSum(record) != 0xff {
			return false, errRecordChecksum
		}
		address := bigEndian(record[1:start])
		counted = kind == 5 || kind == 6
		if counted && address != records {
			return false, fmt.Errorf("it counts %d data records, but there are %d", address, records)
		}
		if 1 <= kind && kind <= 3 {
			records++
			image.add(0, address, record[start:len(record)-1])
		}
		return kind >= 7, nil
	})
	if err == nil && !ended && !counted {
		return errNoEndRecord
	}
	return err
}
