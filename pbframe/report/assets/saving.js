// Files that the reader saves. A spreadsheet must take a name as text: never as a formula, and SEPT2 not as a date.
function save(href, name, extension) {
  const download = `${name.replace(/[^\p{L}\p{N}+.-]+/gu, "_").replace(/^[_.]+|_+$/g, "").slice(0, 150)}.${extension}`;
  Object.assign(document.createElement("a"), { href, download }).click();
}

function saveCsv(rows, name) {
  const quoted = (text) => `"${text.replace(/^\s*[=+\-@]|^[\t\r]/, "'$&").replaceAll('"', '""')}"`;
  const lines = rows.map((row) => row.map((cell) => (typeof cell === "string" ? quoted(cell) : (cell ?? ""))).join(","));
  save(URL.createObjectURL(new Blob(["\ufeff", lines.join("\r\n"), "\r\n"], { type: "text/csv" })), name, "csv");
}

function saveWorkbook(rows, name) {
  const escaped = (text) => text.replace(/[\x00-\x08\x0b-\x1f]/g, " ").replace(/[&<>]/g, (sign) => `&#${sign.charCodeAt(0)};`);
  const cell = (value) =>
    typeof value === "string" ? `<c t="inlineStr"><is><t>${escaped(value)}</t></is></c>`
    : value === null ? "<c/>" : `<c><v>${value}</v></c>`;
  const schemas = "http://schemas.openxmlformats.org", main = `xmlns="${schemas}/spreadsheetml/2006/main"`;
  const office = `${schemas}/officeDocument/2006/relationships`, type = "application/vnd.openxmlformats";
  const link = (kind, target) =>
    `<Relationships xmlns="${schemas}/package/2006/relationships"><Relationship Id="r1" Type="${office}/${kind}" Target="${target}"/></Relationships>`;
  const parts = {
    "[Content_Types].xml": `<Types xmlns="${schemas}/package/2006/content-types">
      <Default Extension="rels" ContentType="${type}-package.relationships+xml"/>
      <Override PartName="/xl/workbook.xml" ContentType="${type}-officedocument.spreadsheetml.sheet.main+xml"/>
      <Override PartName="/xl/sheet.xml" ContentType="${type}-officedocument.spreadsheetml.worksheet+xml"/></Types>`,
    "_rels/.rels": link("officeDocument", "xl/workbook.xml"),
    "xl/_rels/workbook.xml.rels": link("worksheet", "sheet.xml"),
    "xl/workbook.xml": `<workbook ${main} xmlns:r="${office}"><sheets><sheet name="results" sheetId="1" r:id="r1"/></sheets></workbook>`,
    "xl/sheet.xml": `<worksheet ${main}><sheetData>${rows.map((row) => `<row>${row.map(cell).join("")}</row>`).join("")}</sheetData></worksheet>`,
  };
  save(URL.createObjectURL(zipped(parts)), name, "xlsx");
}

// A zip archive without compression.
function zipped(parts) {
  const remainders = Int32Array.from(Array(256).keys(), (byte) => {
    for (let bit = 0; bit < 8; bit++) byte = (byte >>> 1) ^ (byte & 1 ? 0xedb88320 : 0);
    return byte;
  });
  const short = (...numbers) => new Uint16Array(numbers), long = (...numbers) => new Uint32Array(numbers);
  const entries = [], directory = [];
  for (const [name, text] of Object.entries(parts)) {
    const bytes = new TextEncoder().encode(text);
    const checksum = ~bytes.reduce((sum, byte) => remainders[(sum ^ byte) & 255] ^ (sum >>> 8), -1);
    const facts = [short(20, 0, 0, 0, 33), long(checksum, bytes.length, bytes.length), short(name.length, 0)];
    directory.push(long(0x02014b50), short(20), ...facts, short(0, 0, 0), long(0, new Blob(entries).size), name);
    entries.push(long(0x04034b50), ...facts, name, bytes);
  }
  const count = Object.keys(parts).length, sizes = long(new Blob(directory).size, new Blob(entries).size);
  return new Blob([...entries, ...directory, long(0x06054b50), short(0, 0, count, count), sizes, short(0)]);
}
