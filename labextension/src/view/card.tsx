import React from "react";

import { lineInEditor } from "../cells";
import { SidebarModel } from "../model";
import { Finding, Line } from "../protocol";
import { Result } from "../result";
import { FixView, NotInKernel } from "./fix";
import { Button, Dismiss, Prose, Remarks } from "./parts";

const VERDICTS: Record<string, string> = { partial: "partly checked", "could-not-check": "could not check" };

interface Props {
  model: SidebarModel;
  result: Result;
}

export function CardView({ model, result }: Props): React.JSX.Element {
  const { card, checked, outdated, writtenFix } = result;
  const tone = card.findings[0]?.severity ?? (card.status === "clean" ? "clean" : "warning");
  const isFromWatch = card.status === "failed" || card.status === "noted";
  const { isApplied } = card;
  const verdict = card.findings[0]?.label ?? VERDICTS[card.status] ?? card.status;
  const isOver = isApplied || outdated !== null;
  const checkButton = (
    <div className="agm-buttons">
      <Button
        primary={!outdated?.isKernelBehind}
        disabled={!model.canCheck}
        onClick={() => void model.check(checked)}
      >
        {isFromWatch ? "Find a verified fix" : "Check again"}
      </Button>
    </div>
  );
  return (
    <article className={`agm-card agm-${isOver ? "outdated" : tone}`}>
      <div className="agm-row">
        <button type="button" className="agm-link agm-title" onClick={() => checked && model.goTo(checked)}>
          {result.checkedTitle}
        </button>
        <span className="agm-tag">{isApplied ? "fix applied" : outdated ? "outdated" : verdict}</span>
        <Dismiss onClick={() => model.dismiss(result)} />
      </div>
      {outdated && !isApplied && (
        <div className="agm-why">
          {writtenFix ? (
            <NotInKernel model={model} result={result} fix={writtenFix} />
          ) : (
            <>
              <p>
                <Prose text={outdated.reason} />
              </p>
              {checkButton}
            </>
          )}
        </div>
      )}
      {!card.findings.length && (!outdated || outdated.isKernelBehind) && (
        <p>
          <Prose text={card.summary} />
        </p>
      )}
      {card.findings.map((finding, index) => (
        <FindingView key={index} model={model} result={result} finding={finding} labelled={index > 0} />
      ))}
      {!isApplied &&
        !writtenFix &&
        card.fixes.map((fix, index) => <FixView key={index} model={model} result={result} fix={fix} />)}
      {!isOver && <Remarks texts={card.remarks} />}
      {!isOver && isFromWatch && checkButton}
    </article>
  );
}

function FindingView({
  finding,
  labelled,
  ...rest
}: Props & { finding: Finding; labelled: boolean }): React.JSX.Element {
  return (
    <div className={rest.result.outdated ? "agm-finding" : `agm-finding agm-${finding.severity}`}>
      {labelled && <span className="agm-tag">{finding.label}</span>}
      <h3>
        <Prose text={finding.message} />
      </h3>
      {finding.lines.map((line, index) => (
        <LineView key={index} line={line} {...rest} />
      ))}
    </div>
  );
}

function LineView({ model, result, line }: Props & { line: Line }): React.JSX.Element {
  const cell = result.cell(line.cell);
  const where =
    cell && line.cell !== null
      ? `${result.title(line.cell)}, line ${lineInEditor(cell, line.line)}`
      : line.where;
  return (
    <button
      type="button"
      className="agm-line"
      disabled={!cell}
      onClick={() => cell && model.goTo(cell, line.line)}
    >
      <code className="agm-source">{line.text}</code>
      <span className="agm-where">{where}</span> <Prose text={line.label} />
    </button>
  );
}
