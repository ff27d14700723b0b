import React from "react";

import { SidebarModel } from "../model";
import { TensorRow, TensorTable } from "../protocol";

const STATE_HINTS = {
  live: "Backward can still go through this graph",
  spent: "A backward pass has freed this graph; another would fail",
};

export function TensorsView({
  model,
  table,
}: {
  model: SidebarModel;
  table: TensorTable;
}): React.JSX.Element {
  return (
    <>
      {table.rows.length > 0 && (
        <table className="agm-tensors">
          <thead>
            <tr>
              <th scope="col">Holder</th>
              <th scope="col">Graph</th>
              <th scope="col">Nodes</th>
              <th scope="col" title="The bytes that its graph keeps alive for backward">
                Keeps
              </th>
            </tr>
          </thead>
          <tbody>
            {table.rows.map((row, index) => (
              <Row key={index} model={model} row={row} />
            ))}
          </tbody>
        </table>
      )}
      <p className="agm-muted">{table.summary}</p>
    </>
  );
}

function Row({ model, row }: { model: SidebarModel; row: TensorRow }): React.JSX.Element {
  const cell = model.find(row.cell);
  return (
    <tr>
      <th scope="row">
        <code className="agm-source">{row.name}</code>
        <span className="agm-muted">
          {cell && row.made ? (
            <button
              type="button"
              className="agm-link"
              title="Go to the cell that made it"
              onClick={() => model.goTo(cell)}
            >
              {row.made}
            </button>
          ) : (
            row.made
          )}
          {row.made && row.keeper && " · "}
          {row.keeper}
        </span>
      </th>
      <td className={`agm-graph-${row.state}`} title={STATE_HINTS[row.state]}>
        {row.state}
      </td>
      <td>{row.nodes}</td>
      <td>{row.size}</td>
    </tr>
  );
}
