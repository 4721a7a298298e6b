// Reads what packing.py and gene_blocks.py wrote.
const payload = JSON.parse(document.getElementById("payload").textContent);

async function unpack(text) {
  const letters = atob(text), bytes = new Uint8Array(letters.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = letters.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")));
}

async function unpackNumbers(block) {
  const bytes = new Uint8Array(await (await unpack(payload.blocks[block - 1])).arrayBuffer());
  const width = bytes[0], size = (bytes.length - 1) / width, numbers = new Float64Array(size);
  for (let at = 0; at < size; at++) {
    let code = 0;
    for (let byte = 0; byte < width; byte++) code |= bytes[1 + byte * size + at] << (8 * byte);
    numbers[at] = code ? ((code - 1) >>> 1) ^ -((code - 1) & 1) : NaN;
  }
  return numbers;
}

const content = await (await unpack(payload.content)).json();
const countsByStratum = new Map(await (await unpack(payload.counts)).json());
const { words, genes: geneNames } = content;
const known = (number) => (Number.isNaN(number) ? null : number);

// Each row's gene, from the steps between them.
function placesOf(steps) {
  let place = 0;
  return Int32Array.from(steps, (step) => (place += step));
}

function rowsByPlace(places) {
  const rows = new Int32Array(geneNames.length).fill(-1);
  places.forEach((place, row) => (rows[place] = row));
  return rows;
}

// `places` lists the genes that the page holds for a comparison, and `of` gives one gene's result, if it is held.
function resultsOf(comparison) {
  return (comparison.unpacked ??= unpackResults(comparison));
}

async function unpackResults({ block, held, digits, zeros }) {
  if (!block) return { places: [], of: () => null };
  const numbers = await unpackNumbers(block), scale = 10 ** digits, isZero = new Set(zeros);
  const column = (at) => numbers.subarray(at * held, (at + 1) * held);
  const [steps, status, call, mean, effect, below, above, evidence, adjusted] = [...Array(9).keys()].map(column);
  const places = placesOf(steps), rows = rowsByPlace(places);
  function of(place) {
    const row = rows[place], probability = (steps) => (isZero.has(place) ? 0 : known(10 ** (-steps[row] / 1000)));
    return row < 0 ? null : {
      place,
      gene: geneNames[place],
      status: content.statuses[status[row]],
      call: content.calls[call[row]],
      discovery: call[row] < 3,
      zero_group: status[row] === 1,
      mean_log2_cpm: known(mean[row] / 20),
      log2_fc: known(effect[row] / scale),
      conf_low: known((effect[row] - below[row]) / scale),
      conf_high: known((effect[row] + above[row]) / scale),
      evidence: known(evidence[row] / 1000),
      p_value: probability(evidence),
      p_adj: probability(adjusted),
    };
  }
  return { places, of };
}

// A gene's count and offset in each row of the sample table, or nothing if the page has no room for them.
async function countsOf(stratum, place) {
  const packed = countsByStratum.get(stratum);
  if (!packed?.held) return null;
  const { rows, counts, offsets } = await (packed.unpacked ??= unpackCounts(packed));
  const start = rows[place] * packed.rows.length;
  const at = (sample) => ({ count: counts[start + sample] / packed.steps, offset: (offsets?.[start + sample] ?? 0) / 1000 });
  return start < 0 ? null : new Map(packed.rows.map((row, sample) => [row, at(sample)]));
}

async function unpackCounts({ held, places, counts, offsets }) {
  const numbers = await unpackNumbers(places), genes = placesOf(numbers.subarray(0, held)), size = numbers.subarray(held);
  const order = [...genes.keys()].sort((one, other) => size[one] - size[other]);
  return {
    rows: rowsByPlace(order.map((at) => genes[at])),
    counts: await unpackNumbers(counts),
    offsets: offsets ? await unpackNumbers(offsets) : null,
  };
}
