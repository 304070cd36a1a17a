# yaml-language-server: $schema=../schema/document.schema.json
kind: Image
name: web
match: web-*.raw
test: {profile: web}
