package pvesim

import (
	"path"
	"regexp"
	"strconv"
	"strings"
)

// directory is storage in files.
type directory struct{}

var (
	diskFilePattern = regexp.MustCompile(`^[^/\s]+\.(raw|qcow2|vmdk|subvol)$`)
	diskPattern     = regexp.MustCompile(`^(?:(\d+)/([^/\s]+)/)?(\d+)/(\S+)$`)
	// filePatterns capture the extension.
	filePatterns = map[string]*regexp.Regexp{
		"iso":      regexp.MustCompile(`^[^/]+\.((?i)iso|img)$`),
		"vztmpl":   regexp.MustCompile(`^[^/]+\.((?i)tar(?:\.(?:gz|xz|zst|bz2))?)$`),
		"import":   regexp.MustCompile(`^[ a-zA-Z0-9.+=_-]+\.(ova|ovf|qcow2|raw|vmdk)$`),
		"snippets": regexp.MustCompile(`^[^/]*[^/.][^/]*()$`),
		"backup":   regexp.MustCompile(`^[^/]+\.(tgz|(?:tar|vma)(?:\.(?:gz|lzo|zst|bz2))?)$`),
	}
	ovaMemberPattern = regexp.MustCompile(`^([ a-zA-Z0-9.+=_-]+\.ova)/([ a-zA-Z0-9.+=_-]+\.(qcow2|raw|vmdk))$`)
)

func (d directory) parse(name string) (volumeName, error) {
	if match := diskPattern.FindStringSubmatch(name); match != nil {
		owner, _ := strconv.Atoi(match[3]) // the pattern has digits only
		parsed, err := d.parseFile(owner, match[4])
		parsed.baseOwner, _ = strconv.Atoi(match[1]) // 0 without a base
		parsed.baseFile = match[2]
		return parsed, err
	}
	content, file, _ := strings.Cut(name, "/")
	if match := ovaMemberPattern.FindStringSubmatch(file); match != nil && content == "import" {
		return volumeName{content: content, fileName: match[1], member: match[2], format: match[3]}, nil
	}
	if pattern := filePatterns[content]; pattern != nil {
		if match := pattern.FindStringSubmatch(file); match != nil {
			parsed := volumeName{content: content, fileName: file, format: "raw"}
			if content == "import" {
				parsed.format = match[1]
			}
			return parsed, nil
		}
	}
	return volumeName{}, fail("unable to parse directory volume name '%s'", name)
}

func (directory) parseFile(owner int, file string) (volumeName, error) {
	match := diskFilePattern.FindStringSubmatch(file)
	if match == nil {
		return volumeName{}, fail("unable to parse volume filename '%s'", file)
	}
	return volumeName{content: "images", owner: owner, fileName: file, format: match[1]}, nil
}

func (directory) print(name volumeName) string {
	if name.content != "images" {
		return path.Join(name.content, name.fileName, name.member)
	}
	own := strconv.Itoa(name.owner) + "/" + name.fileName
	if name.baseFile != "" {
		return strconv.Itoa(name.baseOwner) + "/" + name.baseFile + "/" + own
	}
	return own
}

func (directory) diskFile(stem, format string) string { return stem + "." + format }
func (directory) formats() []string                   { return []string{"raw", "qcow2", "vmdk", "subvol"} }
func (directory) granularity() int64                  { return kib }

func (directory) can(feature feature, name volumeName) bool {
	switch feature {
	case featureSnapshot:
		return name.format == "qcow2"
	case featureLinkedClone:
		return name.isBase()
	default:
		return true
	}
}

func (directory) path(s *storage, name volumeName) string {
	return path.Join(s.mountPoint(), name.relativePath())
}

func (directory) taken(v *volume) error { return fail("disk image '%s' already exists", v.path()) }

func (directory) missing(v *volume) error {
	return fail("volume_size_info on '%s' failed - no format", v.id())
}
