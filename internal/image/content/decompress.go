package content

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"syscall"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"pve-operator/internal/image"
)

const gzipMagic = "\x1f\x8b\x08"

func compressionOf(head []byte) image.Compression {
	switch {
	case hasAt(head, 0, "\xfd7zXZ\x00"):
		return image.CompressionXZ
	case hasAt(head, 0, gzipMagic):
		return image.CompressionGzip
	case hasAt(head, 0, "\x28\xb5\x2f\xfd"), hasAt(head, 0, "\x50\x2a\x4d\x18"): // pzstd starts with a skippable frame
		return image.CompressionZstd
	case hasAt(head, 0, "BZh") && hasAt(head, 4, "1AY&SY"):
		return image.CompressionBzip2
	}
	return ""
}

// unpacker yields uncompressed bytes. Faults of the archive come out of Read
// as an *image.Rejection.
type unpacker struct {
	compression image.Compression
	output      io.Reader
	stop        func()
	done, limit int64
	trailer     bool // bytes that are no gzip data follow
	err         error
}

// errUnpacker marks a failure of the unpacking program, not of the archive.
var errUnpacker = errors.New("the unpacker failed")

// decompress starts unpacking. Nothing reads packed any more once Close returns.
func decompress(ctx context.Context, compression image.Compression, packed io.Reader, limit int64) (*unpacker, error) {
	u := &unpacker{compression: compression, limit: limit, stop: func() {}}
	buffered := bufio.NewReaderSize(packed, bufferSize)
	switch compression {
	case image.CompressionGzip:
		u.output = &gzipMembers{packed: buffered, trailer: &u.trailer}
	case image.CompressionZstd:
		if _, err := exec.LookPath("zstd"); err == nil {
			return u, u.run(ctx, packed, "zstd", "--decompress", "--stdout", "--quiet", "--long=31")
		}
		// With one goroutine the decoder reads only during Read.
		decoder, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(2<<30))
		if err != nil {
			return nil, err
		}
		u.output, u.stop = decoder, decoder.Close
	case image.CompressionXZ:
		return u, u.run(ctx, packed, "xz", "--decompress", "--stdout", "--threads=0")
	case image.CompressionBzip2:
		if _, err := exec.LookPath("bzip2"); err == nil {
			return u, u.run(ctx, packed, "bzip2", "--decompress", "--stdout")
		}
		u.output = bzip2.NewReader(buffered)
	default:
		return nil, fmt.Errorf("unknown compression %q", compression)
	}
	return u, nil
}

func (u *unpacker) Read(p []byte) (int, error) {
	if u.err != nil {
		return 0, u.err
	}
	n, err := u.output.Read(p)
	u.done += int64(n)
	switch {
	case u.done > u.limit:
		n, u.err = 0, tooLarge(u.limit)
	case err == nil, errors.Is(err, io.EOF), errors.Is(err, errUnpacker):
		u.err = err
	default:
		u.err = image.Reject(image.ReasonBrokenArchive, "the %s archive is damaged or cut short (%v); copy it again", u.compression, err)
	}
	return n, u.err
}

func (u *unpacker) Close() { u.stop() }

func tooLarge(limit int64) error {
	return image.Reject(image.ReasonTooLarge, "the file unpacks to more than the limit of %d bytes; unpack it yourself, or raise the agent's limit", limit)
}

// run unpacks with one of the node's programs, which are several times as fast
// as the Go libraries for these formats.
func (u *unpacker) run(ctx context.Context, packed io.Reader, name string, args ...string) error {
	ctx, cancel := context.WithCancel(ctx)
	p := &program{cmd: exec.CommandContext(ctx, name, args...)}
	p.cmd.Stdin, p.cmd.Stderr = packed, &p.stderr
	p.cmd.Env = []string{"LC_ALL=C"}
	var err error
	if p.stdout, err = p.cmd.StdoutPipe(); err == nil {
		err = p.cmd.Start()
	}
	if err != nil {
		cancel()
		return fmt.Errorf("unpack with %s: %w; install it on this node", name, err)
	}
	if pipe, ok := p.stdout.(syscall.Conn); ok {
		growPipe(pipe)
	}
	u.output = p
	u.stop = func() {
		cancel()
		_ = p.cmd.Wait() // killed, or waited for already
	}
	return nil
}

type program struct {
	cmd    *exec.Cmd
	stdout io.Reader
	stderr bytes.Buffer
}

func (p *program) Read(b []byte) (int, error) {
	n, err := p.stdout.Read(b)
	if !errors.Is(err, io.EOF) {
		return n, err
	}
	if err = p.cmd.Wait(); err == nil {
		return n, io.EOF
	}
	complaint, _, _ := strings.Cut(strings.TrimSpace(p.stderr.String()), "\n")
	if p.cmd.ProcessState.ExitCode() <= 0 || strings.Contains(complaint, "memory") {
		return n, fmt.Errorf("%w: %s: %w %s", errUnpacker, p.cmd.Path, err, complaint)
	}
	return n, errors.New(complaint)
}

// gzipMembers reads gzip members until something else follows. OpenWrt appends
// a signature to its images, which a plain reader takes for damage.
type gzipMembers struct {
	packed  *bufio.Reader
	member  gzip.Reader
	open    bool
	trailer *bool
}

func (g *gzipMembers) Read(p []byte) (int, error) {
	if !g.open {
		next, _ := g.packed.Peek(len(gzipMagic))
		if string(next) != gzipMagic {
			*g.trailer = len(next) > 0
			return 0, io.EOF
		}
		if err := g.member.Reset(g.packed); err != nil {
			return 0, errors.New(err.Error()) // even io.EOF is damage here
		}
		g.member.Multistream(false)
		g.open = true
	}
	n, err := g.member.Read(p)
	if errors.Is(err, io.EOF) {
		g.open, err = false, nil
	}
	return n, err
}
