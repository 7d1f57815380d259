// The baseline for the line protocol: a tight reader with reused buffers and one allocation for
// each record, over an in-memory connection that answers at once.
//
// It prints the seconds and the allocations that one pass took, after a pass to warm up.
package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"runtime"
	"strconv"
	"time"
)

// connection does what Server in ../src/line.rs does.
type connection struct {
	records, saved uint64
	reply          []byte
	sent           int
}

func (c *connection) Write(line []byte) (int, error) {
	c.reply, c.sent = c.reply[:0], 0
	last := number(line[bytes.LastIndexByte(line, ' ')+1 : len(line)-1])
	switch {
	case bytes.HasPrefix(line, []byte("COMMITTED")):
		c.reply = strconv.AppendUint(c.reply, c.saved, 10)
	case bytes.HasPrefix(line, []byte("COMMIT")):
		c.saved = last
		c.reply = append(c.reply, "OK"...)
	case last >= c.records:
		c.reply = append(c.reply, "EMPTY"...)
	default:
		c.reply = strconv.AppendUint(append(c.reply, "MSG "...), last, 10)
		c.reply = strconv.AppendUint(append(c.reply, " p0-m"...), last, 10)
	}
	c.reply = append(c.reply, '\n')
	return len(line), nil
}

func (c *connection) Read(into []byte) (int, error) {
	count := copy(into, c.reply[c.sent:])
	c.sent += count
	return count, nil
}

func number(digits []byte) (value uint64) {
	for _, digit := range digits {
		value = value*10 + uint64(digit-'0')
	}
	return value
}

func read(conn io.ReadWriter, handle func(payload string)) error {
	input, request := bufio.NewReader(conn), make([]byte, 0, 64)
	ask := func(line []byte) ([]byte, error) {
		if _, err := conn.Write(append(line, '\n')); err != nil {
			return nil, err
		}
		reply, err := input.ReadSlice('\n')
		return bytes.TrimSuffix(reply, []byte("\n")), err
	}
	reply, err := ask(append(request, "COMMITTED 0"...))
	if err != nil {
		return err
	}
	for offset := number(reply); ; {
		reply, err = ask(strconv.AppendUint(append(request, "FETCH 0 "...), offset, 10))
		if err != nil || !bytes.HasPrefix(reply, []byte("MSG ")) {
			return err
		}
		found, payload, _ := bytes.Cut(reply[4:], []byte(" "))
		offset = number(found) + 1
		handle(string(payload))
		reply, err = ask(strconv.AppendUint(append(request, "COMMIT 0 "...), offset, 10))
		if err != nil || string(reply) != "OK" {
			return errors.New("a commit failed")
		}
	}
}

func pass(records uint64) (time.Duration, uint64) {
	var before, after runtime.MemStats
	var count, sum uint64
	conn := &connection{records: records}
	runtime.ReadMemStats(&before)
	began := time.Now()
	err := read(conn, func(payload string) {
		count++
		sum += uint64(payload[len(payload)-1] - '0')
	})
	took := time.Since(began)
	runtime.ReadMemStats(&after)
	if err != nil || count != records || conn.saved != records || sum != records/10*45 {
		log.Fatalf("handled %d, saved %d, checksum %d, error %v", count, conn.saved, sum, err)
	}
	return took, after.Mallocs - before.Mallocs
}

func main() {
	records := number([]byte(os.Args[1]))
	pass(records)
	took, allocations := pass(records)
	fmt.Println(took.Seconds(), allocations)
}
