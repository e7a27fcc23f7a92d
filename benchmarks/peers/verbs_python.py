"""A floor for the verbs that run Python: the same function between pyarrow's Parquet reader and writer."""

import sys

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

source, verb, text = sys.argv[1:]
function, file = eval(text, {"pc": pc}), pq.ParquetFile(source)
if verb == "map_frame":
    batches = pa.Table.from_pandas(function(file.read().to_pandas())).to_batches()
elif verb == "map":
    batches = (pa.RecordBatch.from_pylist(list(map(function, rows.to_pylist()))) for rows in file.iter_batches(20_000))
else:
    batches = map(function, file.iter_batches())

writer = None
for batch in batches:
    writer = writer or pq.ParquetWriter("out.parquet", batch.schema)
    writer.write(batch.cast(writer.schema))
writer.close()
