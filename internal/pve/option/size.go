package option

import (
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

// Size is a number of bytes.
type Size int64

// Units of Size.
const (
	KiB Size = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
)

// MaxSize is the largest size that ParseSize takes: an exbibyte.
const MaxSize = 1 << 20 * TiB

var (
	sizeSyntax = regexp.MustCompile(`^(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20}) *(?:([KMGT])(?:I?B?)|(B))?$`)
	sizeUnits  = map[string]Size{"": 1, "K": KiB, "M": MiB, "G": GiB, "T": TiB}
)

// ParseSize reads a size as people type it: 20G, 20GiB, 20 GB, 1.5t. Every unit
// is a power of 1024, as in Proxmox. A fraction that is no whole number of KiB
// is rounded up: to a MiB if given in G or T, else to a KiB.
func ParseSize(text string) (Size, error) {
	text = strings.TrimSpace(text)
	if size, ok := plainSize(text); ok {
		return size, nil
	}
	match := sizeSyntax.FindStringSubmatch(strings.ToUpper(text))
	if match == nil {
		return 0, fmt.Errorf("%s is not a size; write a number and a unit (K, M, G or T), such as 20G", quote(text))
	}
	if match[2] == "" && match[3] == "" && strings.Trim(match[1], "0.") != "" {
		return 0, fmt.Errorf("%s has no unit, and Proxmox reads such a number as GiB in one place and as bytes in another; write %sG, or another of K, M and T", text, text)
	}
	unit := sizeUnits[match[2]]
	size, ok := scale(match[1], unit)
	if !ok {
		return 0, fmt.Errorf("%s is above the largest size, %s", text, MaxSize)
	}
	switch {
	case unit == 1 || size%KiB == 0:
		return size, nil
	case unit >= GiB:
		return size.roundUp(MiB), nil
	default:
		return size.roundUp(KiB), nil
	}
}

// ReadSize reads a size as Proxmox prints it, where a bare number is bytes.
// Anything else, empty text included, is zero: unknown.
func ReadSize(text string) Size { return max(sizeOf(text), 0) }

// sizeOf is ReadSize, with -1 for text that is no size.
func sizeOf(text string) Size {
	if size, ok := plainSize(text); ok {
		return size
	}
	if match := sizeSyntax.FindStringSubmatch(strings.ToUpper(strings.TrimSpace(text))); match != nil {
		if size, ok := scale(match[1], sizeUnits[match[2]]); ok {
			return size
		}
	}
	return -1
}

// plainSize reads the likes of 20G. Every drive of every document and plan comes
// here, and nearly all have that form.
func plainSize(text string) (Size, bool) {
	if text == "" || len(text) >= 10 {
		return 0, false
	}
	unit, known := sizeUnits[text[len(text)-1:]]
	count, err := strconv.ParseUint(text[:len(text)-1], 10, 20)
	return Size(count) * unit, known && err == nil
}

// scale multiplies a decimal number by a unit, exactly, rounding up to a byte.
func scale(digits string, unit Size) (Size, bool) {
	exact, ok := new(big.Rat).SetString(digits)
	if !ok || exact.Mul(exact, big.NewRat(int64(unit), 1)).Cmp(big.NewRat(int64(MaxSize), 1)) > 0 {
		return 0, false
	}
	size := Size(new(big.Int).Quo(exact.Num(), exact.Denom()).Int64())
	if !exact.IsInt() {
		size++
	}
	return size, true
}

// String prints the size as Proxmox does, in the largest exact unit.
func (s Size) String() string {
	for _, suffix := range []string{"T", "G", "M", "K"} {
		if unit := sizeUnits[suffix]; s != 0 && s%unit == 0 {
			return strconv.FormatInt(int64(s/unit), 10) + suffix
		}
	}
	return strconv.FormatInt(int64(s), 10)
}

// GiBText returns the N of STORAGE:N, which allocates a volume. It rounds up to
// a whole MiB, since Proxmox would round a container's volume down.
func (s Size) GiBText() string {
	const decimalsOfOneMiB = 10
	exact := big.NewRat(int64(s.roundUp(MiB)), int64(GiB)).FloatString(decimalsOfOneMiB)
	return strings.TrimSuffix(strings.TrimRight(exact, "0"), ".")
}

func (s Size) roundUp(unit Size) Size { return (s + unit - 1) / unit * unit }
